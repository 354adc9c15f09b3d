//! Puts a stopped warp, its launch and its code together.

use anyhow::anyhow;

use super::{
    Device, Fault, Kernel, Kind, Thread,
    access::Aftermath,
    container::{Container, Place},
    exception::Exception,
    modules::Modules,
    sass::{self, Instruction},
    stops::{self, Orphan, Stop},
    tables::{self, Grid, LaneSections},
};

const MAX_FAULTS: usize = 8;
/// No GPU runs more launches at once.
const MAX_KERNELS: usize = 128;
const MAX_CALLS: usize = 32;

/// The faults on one GPU, and its other launches.
pub fn on_device(file: &mut Container, place: Place, device: &Device) -> (Vec<Fault>, Vec<Kernel>) {
    let grids = tables::grids(file, place, device.id);
    let (stops, orphans) = stops::find(file, place);
    if stops.len().max(orphans.len()) > MAX_FAULTS || grids.len() > MAX_KERNELS {
        let limits = anyhow!("the limits are {MAX_FAULTS} faults and {MAX_KERNELS} launches a GPU");
        file.salvage::<()>("some launches", Err(limits));
    }
    let modules = Modules::on(file, place);
    let mut gpu = Gpu { file, device, grids: &grids, modules };

    let mut faults: Vec<_> =
        stops.iter().take(MAX_FAULTS).filter_map(|stop| gpu.fault_of_warp(stop)).collect();
    for &orphan in orphans.iter().take(MAX_FAULTS) {
        let fault = gpu.fault_of_multiprocessor(orphan);
        if !faults.iter().any(|seen| (&seen.symbol, &seen.kernel) == (&fault.symbol, &fault.kernel))
        {
            faults.push(fault);
        }
    }
    let faulted = |grid: &&Grid| {
        faults.iter().flat_map(|fault| &fault.kernel).any(|k| k.grid_id == grid.kernel.grid_id)
    };
    let others = grids.iter().filter(|grid| !faulted(grid)).take(MAX_KERNELS);
    let others = others.map(|grid| gpu.kernel(grid)).collect();
    (faults, others)
}

struct Gpu<'a, 'file> {
    file: &'a mut Container<'file>,
    device: &'a Device,
    grids: &'a [Grid],
    modules: Modules,
}

impl Gpu<'_, '_> {
    fn kernel(&mut self, grid: &Grid) -> Kernel {
        let symbol = self.modules.symbol(self.file, grid);
        Kernel { symbol, parameters: tables::parameters(self.file, grid), ..grid.kernel.clone() }
    }

    fn instruction(&mut self, address: u64, grid: Option<&Grid>) -> Option<Instruction> {
        let cubin = self.modules.holding(self.file, address, grid)?;
        let function = cubin.function_at(address)?;
        Instruction::at(cubin.code(function), address - function.addresses.start, self.device.sm)
    }

    /// The entry and name of the kernel whose own code holds the address.
    fn kernel_at(&mut self, address: u64, grid: Option<&Grid>) -> Option<(u64, Option<String>)> {
        let cubin = self.modules.holding(self.file, address, grid)?;
        let kernel = cubin.kernel_at(address)?;
        Some((kernel.addresses.start, cubin.name(kernel)))
    }

    /// What the code alone says about a fault at `address`.
    fn fault_at(
        &mut self,
        exception: Exception,
        address: Option<u64>,
        grid: Option<&Grid>,
    ) -> Fault {
        let kernel = grid.map(|grid| self.kernel(grid));
        let holder = address.and_then(|address| self.kernel_at(address, grid));
        Fault {
            device: self.device.id,
            exception,
            offset: address.zip(holder.as_ref()).map(|(address, (entry, _))| address - entry),
            symbol: kernel.as_ref().map_or(holder.and_then(|(_, name)| name), |k| k.symbol.clone()),
            kernel,
            block: None,
            threads: Vec::new(),
            warps: 0,
            precise: false,
            frames: address.map(|at| self.modules.frames(self.file, at, grid)).unwrap_or_default(),
            access: None,
        }
    }

    /// Adds what follows from knowing that the instruction at `address` is the one that faulted.
    fn pin(&mut self, fault: &mut Fault, address: u64, grid: Option<&Grid>) {
        fault.precise = true;
        let Some(instruction) = self.instruction(address, grid) else { return };
        match fault.kind() {
            Kind::IllegalAddress | Kind::Misaligned => fault.access = instruction.access(),
            Kind::OutOfRange if instruction.uses_stack_frame() => {
                fault.exception.kind = Kind::StackOverflow
            }
            Kind::Other if instruction.is_trap() => fault.exception.kind = Kind::Trap,
            _ => {}
        }
    }

    fn fault_of_multiprocessor(&mut self, Orphan { error_pc, exception }: Orphan) -> Fault {
        let entry = error_pc.and_then(|pc| self.kernel_at(pc, None)).map(|(entry, _)| entry);
        let mut running_it = self.grids.iter().filter(|grid| Some(grid.entry) == entry);
        let grid = match (running_it.next(), running_it.next()) {
            (only, None) => only,
            _ => None,
        };
        let mut fault = self.fault_at(Exception::numbered(exception), error_pc, grid);
        if let Some(pc) = error_pc {
            self.pin(&mut fault, pc, grid);
        }
        fault
    }

    /// None for a warp that only stands at a debugger's breakpoint.
    fn fault_of_warp(&mut self, stop: &Stop) -> Option<Fault> {
        let grid = self.grids.iter().find(|grid| grid.kernel.grid_id == stop.warp.grid_id);
        let halted_at = stop.lanes.first().map(|lane| lane.pc);
        let last_run = halted_at.and_then(|pc| pc.checked_sub(sass::SIZE));
        let (exception, faulted_at) = match stop.exception {
            Some(code) => (Exception::numbered(code), stop.warp.error_pc),
            None => match last_run.and_then(|address| self.instruction(address, grid)) {
                Some(instruction) if instruction.is_trap() => (Exception::trap(), last_run),
                Some(_) => return None,
                None => (Exception::trap_or_breakpoint(), None),
            },
        };
        // A failed assert halts its warp on the spot.
        let faulted_at =
            if exception.kind == Kind::Assert { faulted_at.or(last_run) } else { faulted_at };

        let address = faulted_at.or(halted_at);
        let mut fault = self.fault_at(exception, address, grid);
        fault.block = Some(stop.warp.block);
        fault.warps = stop.warps;
        fault.threads =
            stop.lanes.iter().map(|lane| Thread { index: lane.thread, address: None }).collect();
        if let Some(faulted_at) = faulted_at {
            self.pin(&mut fault, faulted_at, grid);
        }
        if let Some(address) = address {
            self.add_lane_state(&mut fault, stop, address, grid);
        }
        let asserts = |name: &str| name.contains("__assertfail") || name.contains("__assert_fail");
        if stop.exception.is_none()
            && fault.frames.iter().flat_map(|f| &f.function).any(|f| asserts(f))
        {
            fault.exception = Exception::trap_in_assert();
        }
        Some(fault)
    }

    /// Adds the callers and the accessed addresses. Both describe the warp where it halted, so
    /// they are of no use if it has left the function that holds `address`.
    fn add_lane_state(
        &mut self,
        fault: &mut Fault,
        stop: &Stop,
        address: u64,
        grid: Option<&Grid>,
    ) -> Option<()> {
        let lane = stop.lanes.first()?;
        let cubin = self.modules.holding(self.file, address, grid);
        let function = cubin.as_ref().and_then(|cubin| cubin.function_at(address));
        let start_of = |at| Some(cubin.as_ref()?.function_at(at)?.addresses.start);
        let halts_at_once = matches!(fault.kind(), Kind::Assert | Kind::Trap);
        if !halts_at_once && (function.is_none() || start_of(lane.pc) != start_of(address)) {
            return None;
        }
        let sections = LaneSections::of(self.file, &stop.lanes);
        for returns_to in sections.return_addresses(self.file, lane).into_iter().take(MAX_CALLS) {
            let call = returns_to.saturating_sub(1);
            fault.frames.extend(self.modules.frames(self.file, call, grid));
        }

        fault.access?;
        let function = function?;
        let aftermath = Aftermath {
            code: cubin.as_ref()?.code(function),
            sm: self.device.sm,
            in_kernel: function.is_kernel,
            faulted_at: address - function.addresses.start,
            halted_at: lane.pc - function.addresses.start,
        };
        fault.threads = aftermath.threads(self.file, stop, &sections, fault.kind())?;
        Some(())
    }
}
