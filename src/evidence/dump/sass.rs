//! Decodes the few machine instructions that matter after a fault.
//!
//! NVIDIA does not publish the encoding. These fields were read off `nvdisasm` for sm_70 to
//! sm_120; any other architecture or instruction decodes as unknown.

use std::ops::Range;

use super::{Access, Direction};

pub const SIZE: u64 = 16;
/// The register that always reads as zero.
pub const ZERO_REGISTER: u32 = 255;

const LOAD: u32 = 0x180;
const LOAD_GLOBAL: u32 = 0x181;
const STORE: u32 = 0x185;
const STORE_GLOBAL: u32 = 0x186;
const ATOMIC: u32 = 0x18a;
const SWAP: u32 = 0x18b;
const REDUCE: u32 = 0x18e;
const ATOMIC_FLOAT: u32 = 0x1a3;
const REDUCE_FLOAT: u32 = 0x1a6;
const ATOMIC_GLOBAL: u32 = 0x1a8;
const SWAP_GLOBAL: u32 = 0x1a9;

#[derive(Clone, Copy)]
pub struct Instruction {
    bits: u128,
    sm: u32,
}

/// An address: `register + uniform + offset`.
#[derive(Debug, PartialEq, Eq)]
pub struct Operand {
    pub register: u32,
    /// Whether the next register holds the upper half.
    pub wide: bool,
    /// The first of a pair of uniform registers.
    pub uniform: Option<u32>,
    pub offset: i64,
}

/// What an instruction may overwrite.
#[derive(Default)]
pub struct Writes {
    pub registers: Range<u32>,
    pub predicates: bool,
    pub uniform_registers: bool,
}

/// The condition under which a lane runs an instruction.
pub enum Guard {
    Always,
    Predicate { index: u32, wanted: bool },
}

pub enum Jump {
    /// Bytes from the next instruction.
    By(i64),
    Anywhere,
}

impl Instruction {
    pub fn at(code: &[u8], offset: u64, sm: u32) -> Option<Self> {
        let bytes = code.get(usize::try_from(offset).ok()?..)?.first_chunk()?;
        let known = (70..130).contains(&sm) && offset.is_multiple_of(SIZE);
        known.then(|| Self { bits: u128::from_le_bytes(*bytes), sm })
    }

    fn field(self, bits: Range<u32>) -> u32 {
        (self.bits >> bits.start & ((1 << bits.len()) - 1)) as u32
    }

    fn signed(self, bits: Range<u32>) -> i64 {
        ((self.bits << (128 - bits.end)) as i128 >> (128 - bits.len())) as i64
    }

    fn flag(self, bit: u32) -> bool {
        self.bits >> bit & 1 == 1
    }

    /// Without the three bits that say whether operands are registers, constants or immediates.
    fn opcode(self) -> u32 {
        self.field(0..9)
    }

    /// `BPT.TRAP`, which is what `__trap()` becomes.
    pub fn is_trap(self) -> bool {
        self.opcode() == 0x15c && self.field(84..87) == 3
    }

    /// `LDL` or `STL` at a fixed offset from the stack pointer, which no index can lead astray.
    pub fn uses_stack_frame(self) -> bool {
        let has_uniform_index = self.flag(91);
        matches!(self.opcode(), 0x183 | 0x187) && self.field(24..32) == 1 && !has_uniform_index
    }

    pub fn guard(self) -> Guard {
        match self.field(12..16) {
            7 => Guard::Always,
            guard => Guard::Predicate { index: guard & 7, wanted: guard < 8 },
        }
    }

    /// Whether this instruction cannot start until `load` has delivered its value.
    pub fn waits_for(self, load: Self) -> bool {
        let scoreboard = load.field(110..113);
        scoreboard < 6 && self.flag(116 + scoreboard)
    }

    pub fn jump(self) -> Option<Jump> {
        match self.opcode() {
            // BRA and CALL.REL
            0x147 | 0x144 if self.sm < 90 => Some(Jump::By(self.signed(34..82) * 4)),
            0x147 | 0x144 => {
                Some(Jump::By((self.signed(34..82) << 8 | i64::from(self.field(16..24))) * 4))
            }
            // BRX, JMP and JMX
            0x149 | 0x14a | 0x14c => Some(Jump::Anywhere),
            _ => None,
        }
    }

    pub fn access(self) -> Option<Access> {
        let (direction, bytes) = match self.opcode() {
            LOAD | LOAD_GLOBAL => (Direction::Read, self.plain_width()?),
            STORE | STORE_GLOBAL => (Direction::Write, self.plain_width()?),
            _ => (Direction::Atomic, self.atomic_width()?),
        };
        Some(Access { direction, bytes })
    }

    fn plain_width(self) -> Option<u32> {
        [1, 1, 2, 2, 4, 8, 16].get(self.field(73..76) as usize).copied()
    }

    fn atomic_width(self) -> Option<u32> {
        match self.opcode() {
            ATOMIC | SWAP | REDUCE | ATOMIC_GLOBAL | SWAP_GLOBAL => {
                let widths: &[u32] =
                    if self.sm < 90 { &[4, 4, 8, 4, 4, 8, 8] } else { &[4, 4, 8, 8] };
                widths.get(self.field(73..76) as usize).copied()
            }
            ATOMIC_FLOAT | REDUCE_FLOAT if self.sm >= 90 => match self.field(73..77) {
                0 | 9 => Some(4),
                15 => Some(8),
                _ => None,
            },
            _ => None,
        }
    }

    /// The address that an instruction with an [`access`](Self::access) uses.
    pub fn operand(self) -> Option<Operand> {
        let opcode = self.opcode();
        let is_load = matches!(opcode, LOAD | LOAD_GLOBAL);
        // Without `.E` the address has 32 bits, and a load can have a second guard.
        if !self.flag(72) || (is_load && self.field(64..68) != 0) {
            return None;
        }
        let register = self.field(24..32);
        let plain = |offset| Some(Operand { register, wide: true, uniform: None, offset });
        if !self.flag(91) {
            return plain(self.signed(if matches!(opcode, LOAD | STORE) {
                32..64
            } else {
                40..64
            }));
        }
        // The instruction names a uniform register: either a descriptor, or part of the address.
        let (descriptor, offset) = match opcode {
            LOAD | LOAD_GLOBAL | STORE | STORE_GLOBAL => (76, 40..64),
            _ if self.sm < 100 => (71, 40..64),
            REDUCE | REDUCE_FLOAT => (81, 40..64),
            ATOMIC_FLOAT => (90, 40..63),
            _ => (76, 40..63),
        };
        let offset = self.signed(offset);
        if self.sm >= 80 && self.flag(descriptor) {
            return plain(offset);
        }
        let start = match opcode {
            LOAD_GLOBAL => 32,
            STORE_GLOBAL => 64,
            _ => return None,
        };
        let bits = if self.sm < 100 { 6 } else { 8 };
        let uniform = Some(self.field(start..start + bits)).filter(|&at| at != (1 << bits) - 1);
        Some(Operand { register, wide: self.flag(90), uniform, offset })
    }

    /// None for an instruction that is not known to go on to the next one, or not known at all.
    pub fn writes(self) -> Option<Writes> {
        let first = self.field(16..24);
        let registers = |count| Writes { registers: first..first + count, ..Writes::default() };
        let with_predicates = |count| Writes { predicates: true, ..registers(count) };
        // From sm_100 on, integer instructions such as MOV and SEL have 64-bit forms.
        let word = if self.sm < 100 { 1 } else { 2 };
        Some(match self.opcode() {
            STORE | STORE_GLOBAL | REDUCE | REDUCE_FLOAT => Writes::default(),
            // NOP, DEPBAR, BAR, BSSY, STL, STS
            0x118 | 0x11a | 0x11d | 0x145 | 0x187 | 0x188 => Writes::default(),
            // MOV, SEL, FSEL, IABS, PRMT, SHF, FMUL, FADD, FFMA, HADD2, VIADD, F2FP, MUFU, S2R
            0x002 | 0x007 | 0x008 | 0x013 | 0x016 | 0x019 | 0x020 | 0x021 | 0x023 | 0x030
            | 0x036 | 0x03e | 0x108 | 0x119 => registers(word),
            // IADD3, LEA, LOP3, IMAD, IMAD.HI, HFMA2, SHFL
            0x010 | 0x011 | 0x012 | 0x024 | 0x027 | 0x031 | 0x189 => with_predicates(word),
            // CS2R, DADD, conversions between number types, LDC
            0x005 | 0x029 | 0x104..=0x106 | 0x110..=0x112 | 0x182 => registers(2),
            // IMNMX, IMAD.WIDE, IADD
            0x017 | 0x025 | 0x035 => with_predicates(2),
            // R2P, FSETP, ISETP, PLOP3, DSETP
            0x004 | 0x00b | 0x00c | 0x01c | 0x02a => with_predicates(0),
            // LDL and LDS too
            LOAD | LOAD_GLOBAL | 0x183 | 0x184 => Writes {
                predicates: self.opcode() == LOAD_GLOBAL && self.field(81..84) != 7,
                ..registers(self.plain_width()?.div_ceil(4))
            },
            ATOMIC | SWAP | ATOMIC_FLOAT | ATOMIC_GLOBAL | SWAP_GLOBAL => {
                with_predicates(self.atomic_width()?.div_ceil(4))
            }
            // UMOV, USEL, UISETP, UIADD3, ULEA, ULOP3, USHF, UIMAD, ULDC, LDCU, S2UR
            0x082
            | 0x087
            | 0x08c
            | 0x090..=0x092
            | 0x099
            | 0x0a4
            | 0x0a5
            | 0x0b9
            | 0x1ac
            | 0x1c3 => Writes { uniform_registers: true, ..Writes::default() },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Direction::*, *};

    fn decode(sm: u32, bits: u128) -> Instruction {
        Instruction::at(&bits.to_le_bytes(), 0, sm).unwrap()
    }

    /// What ptxas made of a test kernel, and what nvdisasm says that it means.
    #[test]
    fn operands_match_the_disassembler() {
        let cases = [
            (70, 0x000ea800001f6300_fffffd00040f7381, Read, 1, 4, None, -3),
            (70, 0x0087e80000116913_ffffffec08007385, Write, 4, 8, None, -0x14),
            (70, 0x000f2800001f4dff_0000180e040c73a8, Atomic, 8, 4, None, 0x18),
            (75, 0x000ee8000c1e6d00_0000200406107981, Read, 16, 6, Some(4), 0x20),
            (75, 0x0043e8000c116504_0000040906007986, Write, 2, 6, Some(4), 4),
            (75, 0x000f220000116b00_0000001802047980, Read, 8, 2, None, 0x18),
            (80, 0x0087e8000c115904_ffffec1308007985, Write, 4, 8, None, -0x14),
            (80, 0x0081e8000c10e784_00000c130400798e, Atomic, 4, 4, None, 0xc),
            (90, 0x000f28000c1e1b00_0003200404087981, Read, 8, 4, None, 0x320),
            (90, 0x000f28000c1e0b00_0003200404087981, Read, 8, 4, Some(4), 0x320),
            (90, 0x0001e8000c90e784_000008000400798e, Atomic, 8, 4, None, 8),
            (90, 0x010f2800081effc4_0000180e040c79a3, Atomic, 8, 4, None, 0x18),
            (100, 0x000e6800081ef104_80000419040679a8, Atomic, 4, 4, None, 4),
            (100, 0x000ee8000c1ef304_80001413041379a3, Atomic, 4, 4, None, 0x14),
            (120, 0x0081e8000c12ff04_0000100a040079a6, Atomic, 8, 4, None, 0x10),
            (120, 0x004ea800001ee10f_0000040e060f738b, Atomic, 4, 6, None, 4),
        ];
        for (sm, bits, direction, bytes, register, uniform, offset) in cases {
            let instruction = decode(sm, bits);
            assert_eq!(instruction.access(), Some(Access { direction, bytes }), "{bits:#x}");
            let operand = Operand { register, wide: true, uniform, offset };
            assert_eq!(instruction.operand(), Some(operand), "{bits:#x}");
        }
    }

    #[test]
    fn branches_changed_their_encoding_in_sm_90() {
        let distance = |sm, bits| match decode(sm, bits).jump() {
            Some(Jump::By(bytes)) => Some(bytes),
            _ => None,
        };
        assert_eq!(distance(86, 0x000fea0003800000_000000d000008947), Some(0xd0));
        assert_eq!(distance(86, 0x000fc0000383ffff_fffffff000007947), Some(-16));
        assert_eq!(distance(90, 0x000fea0003800000_00000000003c8947), Some(0xf0));
        assert_eq!(distance(90, 0x000fc0000383ffff_fffffffc00fc7947), Some(-16));
    }

    #[test]
    fn a_move_can_write_two_registers_on_newer_gpus() {
        let move_to_r48 = 0x000fe20000000f00_000000ff00307202;
        assert_eq!(decode(90, move_to_r48).writes().unwrap().registers, 48..49);
        assert_eq!(decode(120, move_to_r48).writes().unwrap().registers, 48..50);
    }

    #[test]
    fn other_architectures_are_not_decoded() {
        assert!(Instruction::at(&[0; 16], 0, 61).is_none());
        assert!(Instruction::at(&[0; 16], 0, 130).is_none());
    }
}
