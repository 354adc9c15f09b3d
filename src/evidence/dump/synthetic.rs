//! Builds dumps for tests, field by field from `cudacoredump.h` and with none of the reader's code.

/// Where the first kernel's code starts. Each further kernel lies `KERNEL_SPACING` higher.
pub const ENTRY: u64 = 0x7f00_0010_0000;
pub const KERNEL_SPACING: u64 = 0x1000;
pub const CONTEXT: u64 = 0x5555_0000;

// Instructions for sm_90.
pub const NOP: u128 = 0x000fc00000000000_0000000000007918;
pub const TRAP: u128 = 0x000fe20000300000_000000040000795c;
/// `STL [R1+0x1c], R22`
pub const SPILL: u128 = 0x0003e80000100800_00001c1601007387;
pub const EXIT: u128 = 0x000fea0003800000_000000000000794d;
/// `LDG.E R0, desc[UR4][R2.64+0xc]`, which signals scoreboard 2.
pub const LOAD: u128 = 0x000ea2000c1e1900_00000c0402007981;
/// `STG.E.64 desc[UR4][R2.64], R4`
pub const STORE: u128 = 0x000fe2000c101b04_0000000402007986;
/// `FMUL R5, R0, UR6`, which waits for scoreboard 2.
pub const USE: u128 = 0x004fca0008400000_0000000600057c20;
/// `ISETP.GE.AND P0, PT, R5, UR5, PT`
pub const COMPARE: u128 = 0x000fe2000bf06270_0000000505007c0c;

/// `MOV Rn, RZ`
pub fn clear(register: u8) -> u128 {
    0x000fe20000000f00_000000ff00007202 | u128::from(register) << 16
}

/// `@P0 BRA`, by this many instructions from the next one.
pub fn branch(instructions: i64) -> u128 {
    let words = (instructions * 4) as u128;
    0x000fea0003800000_0000000000000947
        | (words & 0xff) << 16
        | (words >> 8 & ((1 << 48) - 1)) << 34
}

#[derive(Clone, Default)]
pub struct Warp {
    /// The index of its kernel.
    pub kernel: usize,
    /// These two count instructions from the kernel's start.
    pub halted_at: u64,
    pub faulted_at: Option<u64>,
    pub exception: u32,
    pub broken: bool,
    pub inactive_lanes: u32,
    /// R2 and R3 hold this plus 8 for each lane. P0 is set in odd lanes.
    pub pointer: u64,
    pub return_addresses: Vec<u64>,
}

/// One GPU, with one launch of each kernel and one multiprocessor and block for each warp.
#[derive(Clone, Default)]
pub struct Scene {
    pub kernels: Vec<(&'static str, Vec<u128>)>,
    /// Instruction `n` is on line `10 + n` of /src/model.cu, except that instruction 1 is inlined
    /// there from `fetch`, on line 3 of /src/util.cuh.
    pub line_info: bool,
    pub warps: Vec<Warp>,
    /// One more multiprocessor, with no warp but this exception and error address.
    pub orphan: Option<(u32, Option<u64>)>,
    /// Rows as the first version of the format had them.
    pub old_driver: bool,
}

impl Scene {
    /// A kernel called `scale` whose instruction 1 faulted, with the warp halted further on.
    pub fn faulting(exception: u32, code: &[u128], halted_at: u64, pointer: u64) -> Self {
        Self::of(
            code,
            Warp { halted_at, faulted_at: Some(1), exception, pointer, ..Warp::default() },
        )
    }

    pub fn of(code: &[u128], warp: Warp) -> Self {
        let kernels = vec![("_Z5scalePf", code.to_vec())];
        Self { kernels, line_info: true, warps: vec![warp], ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut elf = Elf::default();
        let row = |all: Vec<u8>, oldest: usize| {
            if self.old_driver { all[..oldest].to_vec() } else { all }
        };
        let device = words(&[3, 0, 0, 132, 64, 32, 255, 8, 9, 0, 16, 0, 63, 8, 16, 0]);
        let devices = elf.table(9, (0, 0), &[row([longs(&[1, 0, 0]), device].concat(), 72)]);
        let contexts = elf.table(10, (devices, 0), &[longs(&[CONTEXT, 0, 0, 0, 0])]);
        let modules = elf.table(16, (contexts, 0), &[longs(&[0xa0])]);
        elf.table(7, (modules, 0), &[self.cubin()]);

        let grid = |index: u64| {
            let handles =
                longs(&[100 + index, CONTEXT, 0xf0 + index, entry(index as usize), 0xa0, 0, 0]);
            let shape = words(&[2, 0, 2, 16, 64, 2, 1, 256, 1, 1, 0, 4242, 0, 0, 0, 0, 0, 0, 0, 0]);
            row([handles, shape].concat(), 104)
        };
        let grids: Vec<_> = (0..self.kernels.len() as u64).map(grid).collect();
        let grids = elf.table(12, (devices, 0), &grids);
        elf.table(18, (grids, 0), &[vec![1, 2, 3, 4]]);

        let errors =
            self.warps.iter().map(|warp| (warp.exception, warp.error_pc())).chain(self.orphan);
        let multiprocessor = |(code, pc): (u32, Option<u64>)| {
            let error = words(&[0, 0, code, pc.is_some().into()]);
            row([error, longs(&[pc.unwrap_or(0), 0, 0, 0])].concat(), 8)
        };
        let multiprocessors =
            elf.table(11, (devices, 0), &errors.map(multiprocessor).collect::<Vec<_>>());
        for (warp, index) in self.warps.iter().zip(0..) {
            let block =
                [longs(&[100 + warp.kernel as u64]), words(&[7 + index, 1, 0]), vec![0; 36]];
            let blocks = elf.table(13, (multiprocessors, index), &[row(block.concat(), 24)]);
            warp.write(&mut elf, blocks, row);
        }
        if !self.old_driver {
            elf.table(22, (0, 0), &[[longs(&[0]), words(&[580, 95, 13, 0, 0, 0])].concat()]);
        }
        elf.add(".strtab", 3, 0, (0, 0), 0, b"\0Test GPU\0");
        elf.finish(4)
    }

    fn cubin(&self) -> Vec<u8> {
        let mut elf = Elf::default();
        let (mut names, mut symbols, mut program) = (vec![0], vec![0; 24], Vec::new());
        for (index, (name, code)) in self.kernels.iter().enumerate() {
            let bytes: Vec<u8> = code.iter().flat_map(|bits| bits.to_le_bytes()).collect();
            let section = elf.add(".text", 1, entry(index), (0, 0), 0, &bytes);
            let kind = if name.starts_with("_Z") { 0x1012 } else { 0x12 };
            symbols.extend(words(&[names.len() as u32, section << 16 | kind]));
            symbols.extend(longs(&[entry(index), bytes.len() as u64]));
            names.extend(name.bytes().chain([0]));
            if name.starts_with("_Z") {
                program.extend(line_sequence(entry(index), code.len()));
            }
        }
        let names = elf.add(".strtab", 3, 0, (0, 0), 0, &names);
        elf.add(".symtab", 2, 0, (names, 1), 24, &symbols);
        if self.line_info {
            let header = b"\x01\x01\xfb\x0e\x0a\0\x01\x01\x01\x01\0\0\0\x01\
                /src\0\0model.cu\0\x01\0\0util.cuh\0\x01\0\0\0\x02\0\0\0";
            let unit = [&[2, 0], &*words(&[header.len() as u32]), header, &program].concat();
            elf.add(".debug_line", 1, 0, (0, 0), 0, &[words(&[unit.len() as u32]), unit].concat());
            elf.add(".debug_str", 1, 0, (0, 0), 0, b"a\0b\0_Z5fetchPf\0");
        }
        elf.finish(2)
    }
}

impl Warp {
    fn error_pc(&self) -> Option<u64> {
        self.faulted_at.map(|at| entry(self.kernel) + 16 * at)
    }

    fn write(&self, elf: &mut Elf, blocks: u32, row: impl Fn(Vec<u8>, usize) -> Vec<u8>) {
        let flags =
            [0, !0, !self.inactive_lanes, self.broken.into(), self.faulted_at.is_some().into()];
        let warp = [longs(&[self.error_pc().unwrap_or(0)]), words(&flags), vec![0; 36]];
        let warps = elf.table(14, (blocks, 0), &[row(warp.concat(), 32)]);
        elf.table(19, (warps, 0), &[words(&[0, 0, 0, 0, 0x1000, 0])]);
        let lane = |lane: u32| {
            let pc = longs(&[entry(self.kernel) + 16 * self.halted_at, 16 * self.halted_at]);
            row([pc, words(&[lane, 64 + lane, 0, 0, self.exception, 0, 0, 0, 1, 0])].concat(), 48)
        };
        let lanes = elf.table(15, (warps, 0), &(0..32).map(lane).collect::<Vec<_>>());
        for lane in 0..32 {
            let calls =
                self.return_addresses.iter().zip(0..).map(|(&to, level)| longs(&[0, to, level]));
            elf.table(8, (lanes, lane), &calls.collect::<Vec<_>>());
            elf.table(5, (lanes, lane), &[longs(&[0, self.pointer + 8 * u64::from(lane), 0])]);
            elf.table(17, (lanes, lane), &[words(&[lane % 2, 0, 0, 0, 0, 0, 0, 1])]);
        }
    }
}

fn entry(kernel: usize) -> u64 {
    ENTRY + KERNEL_SPACING * kernel as u64
}

fn line_sequence(start: u64, instructions: usize) -> Vec<u8> {
    let mut program = [&[0, 9, 2], &*longs(&[start]), &[3, 9]].concat();
    for index in 0..instructions {
        program.push(1);
        if index == 1 {
            // Called from row 2, with the name at offset 2: file 2, 8 lines up; and back again.
            program.extend([0, 3, 0x90, 2, 2, 4, 2, 3, 0x78, 1, 0, 3, 0x90, 0, 0, 4, 1, 3, 8]);
        }
        program.extend([2, 16, 3, 1]);
    }
    [program, vec![0, 1, 1]].concat()
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn longs(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[derive(Default)]
struct Elf {
    body: Vec<u8>,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl Elf {
    /// `kind` counts from `SHT_LOUSER`.
    fn table(&mut self, kind: u32, owner: (u32, u32), rows: &[Vec<u8>]) -> u32 {
        let row_size = rows.first().map_or(0, Vec::len) as u64;
        self.add("", 0x8000_0000 + kind, 0, owner, row_size, &rows.concat())
    }

    fn add(
        &mut self,
        name: &str,
        kind: u32,
        address: u64,
        owner: (u32, u32),
        row: u64,
        data: &[u8],
    ) -> u32 {
        self.headers.extend(words(&[self.names.len() as u32 + 1, kind]));
        self.headers.extend(longs(&[0, address, 64 + self.body.len() as u64, data.len() as u64]));
        self.headers.extend([words(&[owner.0, owner.1]), longs(&[1, row])].concat());
        self.names.extend([0].into_iter().chain(name.bytes()));
        self.body.extend(data);
        self.body.resize(self.body.len().next_multiple_of(8), 0);
        self.headers.len() as u32 / 64
    }

    /// A dump (type 4) gets its counts in the first section's header, as a full GPU's does.
    fn finish(mut self, file_type: u32) -> Vec<u8> {
        let names = [&self.names[..], b"\0\0"].concat();
        let last = self.add("", 3, 0, (0, 0), 0, &names);
        let (counts, first) = match file_type {
            4 => (0xffff << 16, longs(&[0, 0, 0, 0, u64::from(last) + 1, last.into(), 0, 0])),
            _ => (last << 16 | (last + 1), vec![0; 64]),
        };
        [
            b"\x7fELF\x02\x01\x01\x33\x07\0\0\0\0\0\0\0".to_vec(),
            words(&[190 << 16 | file_type, 1]),
            longs(&[0, 0, 64 + self.body.len() as u64]),
            words(&[0, 64, 64 << 16, counts]),
            self.body,
            first,
            self.headers,
        ]
        .concat()
    }
}
