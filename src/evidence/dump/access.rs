//! Works out which address each thread of a faulted warp accessed.
//!
//! A dump has no such address. It has the registers as they were when the warp halted, which is
//! some instructions after the fault, so they only count if nothing can have changed them since.

use super::{
    Direction, Kind, Thread,
    container::Container,
    sass::{self, Guard, Instruction, Jump, Operand, ZERO_REGISTER},
    stops::Stop,
    tables::{self, Lane, LaneSections},
};

/// The stretch of a function that a warp ran between its fault and its halt.
pub struct Aftermath<'a> {
    pub code: &'a [u8],
    pub sm: u32,
    /// Unlike a kernel, a subroutine can be entered again without a loop in its own code.
    pub in_kernel: bool,
    /// These two are offsets into `code`.
    pub faulted_at: u64,
    pub halted_at: u64,
}

impl Aftermath<'_> {
    fn instruction(&self, offset: u64) -> Option<Instruction> {
        Instruction::at(self.code, offset, self.sm)
    }

    /// The threads that made the access, with their addresses; for a misaligned access, only
    /// those at fault. None unless that is certain for every lane.
    pub fn threads(
        &self,
        file: &mut Container,
        stop: &Stop,
        sections: &LaneSections,
        kind: Kind,
    ) -> Option<Vec<Thread>> {
        let faulted = self.instruction(self.faulted_at)?;
        let (access, operand) = (faulted.access()?, faulted.operand()?);
        let together = stop.lanes.iter().all(|lane| lane.active && lane.pc == stop.lanes[0].pc);
        // An unmapped read never delivers: on an H200, all 8,192 warps of a launch stood at the
        // first use of one. So a warp that waits for that value has not gone round a loop since.
        let stalled = kind == Kind::IllegalAddress
            && access.direction == Direction::Read
            && self.instruction(self.halted_at)?.waits_for(faulted);
        if !together || !self.ran_straight(stalled) || !self.preserves(faulted, &operand) {
            return None;
        }

        let base = match operand.uniform {
            Some(first) => pair(&tables::uniform_registers(file, &stop.warp)?, first)?,
            None => 0,
        };
        let mut threads = Vec::new();
        for lane in &stop.lanes {
            if !passes(file, sections, lane, faulted.guard())? {
                continue;
            }
            let own = match (operand.register, sections.registers(file, lane)?) {
                (ZERO_REGISTER, _) => 0,
                (first, registers) if operand.wide => pair(&registers, first)?,
                (only, registers) => u64::from(*registers.get(only as usize)?),
            };
            let address = base.wrapping_add(own).wrapping_add_signed(operand.offset);
            if kind != Kind::Misaligned || !address.is_multiple_of(access.bytes.into()) {
                threads.push(Thread { index: lane.thread, address: Some(address) });
            }
        }
        Some(threads).filter(|threads| !threads.is_empty())
    }

    /// Whether the only way to the halt is straight from the fault, once.
    fn ran_straight(&self, stalled: bool) -> bool {
        let (faulted, halted) = (self.faulted_at as i64, self.halted_at as i64);
        let harmless = |offset: u64| match self.instruction(offset).and_then(Instruction::jump) {
            None => true,
            Some(Jump::Anywhere) => false,
            Some(Jump::By(bytes)) => {
                let target = (offset + sass::SIZE) as i64 + bytes;
                let enters = faulted < target && target <= halted;
                let repeats = offset >= self.halted_at && target <= faulted;
                !enters && (stalled || !repeats)
            }
        };
        faulted <= halted
            && (stalled || self.in_kernel)
            && (0..self.code.len() as u64).step_by(sass::SIZE as usize).all(harmless)
    }

    /// Whether every instruction on that way, the faulting one too, leaves its inputs alone.
    fn preserves(&self, faulted: Instruction, operand: &Operand) -> bool {
        let last = operand.register + u32::from(operand.wide);
        let guarded = !matches!(faulted.guard(), Guard::Always);
        (self.faulted_at..self.halted_at).step_by(sass::SIZE as usize).all(|offset| {
            self.instruction(offset).and_then(Instruction::writes).is_some_and(|writes| {
                let hits_address = operand.register != ZERO_REGISTER
                    && (operand.register..=last).any(|at| writes.registers.contains(&at));
                let hits_base = writes.uniform_registers && operand.uniform.is_some();
                !(hits_address || hits_base || (writes.predicates && guarded))
            })
        })
    }
}

fn passes(
    file: &mut Container,
    sections: &LaneSections,
    lane: &Lane,
    guard: Guard,
) -> Option<bool> {
    let Guard::Predicate { index, wanted } = guard else { return Some(true) };
    Some((*sections.predicates(file, lane)?.get(index as usize)? != 0) == wanted)
}

fn pair(registers: &[u32], first: u32) -> Option<u64> {
    let [low, high] = *registers.get(first as usize..)?.first_chunk()?;
    Some(u64::from(high) << 32 | u64::from(low))
}
