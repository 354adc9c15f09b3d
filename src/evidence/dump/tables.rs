//! The rows of the dump's tables. Offsets follow the structs of `cudacoredump.h`.

use anyhow::{Result, ensure};

use super::{
    Device, Kernel,
    container::{Container, Part, Place, Row, Section, string_at},
};

const MAX_DEVICES: usize = 256;
const LANES_IN_A_WARP: usize = 32;

pub fn driver_version(file: &mut Container) -> Option<String> {
    let bytes = file.bytes(file.find(Place::TOP, Part::Metadata)?, 1 << 16);
    let bytes = file.salvage("the driver's version", bytes)?;
    let (major, minor) = (Row(&bytes).u32(8), Row(&bytes).u32(12));
    (major != 0).then(|| format!("{major}.{minor:02}"))
}

pub fn devices(file: &mut Container) -> Result<Vec<(Place, Device)>> {
    let table = file.device_table(72)?;
    let count = table.rows().count();
    ensure!((1..=MAX_DEVICES).contains(&count), "it lists {count} GPUs: make a new dump");
    let strings = file.find(Place::TOP, Part::Strings).map(|strings| file.bytes(strings, 1 << 24));
    let strings = strings.and_then(|read| file.salvage("the GPU's name", read)).unwrap_or_default();
    let device = |row: Row| Device {
        id: row.u32(24),
        name: string_at(&strings, row.u64(0)),
        sm: row.u32(56).saturating_mul(10).saturating_add(row.u32(60)),
    };
    Ok(table.rows().map(|(place, row)| (place, device(row))).collect())
}

pub struct Grid {
    pub place: Place,
    /// Without its symbol and parameters, which are in other sections.
    pub kernel: Kernel,
    pub entry: u64,
    pub module: u64,
}

pub fn grids(file: &mut Container, device: Place, device_id: u32) -> Vec<Grid> {
    let grid = |(place, row): (Place, Row)| Grid {
        place,
        entry: row.u64(24),
        module: row.u64(32),
        kernel: Kernel {
            device: device_id,
            grid_id: row.u64(0),
            context: row.u64(8),
            function: row.u64(16),
            grid: row.xyz(72),
            block: row.xyz(84),
            host_thread: row.u32(100),
            ..Kernel::default()
        },
    };
    file.table_of(device, Part::Grids, 104).rows().map(grid).collect()
}

pub fn parameters(file: &mut Container, grid: &Grid) -> Option<Vec<u8>> {
    let bytes = file.bytes(file.find(grid.place, Part::Parameters)?, 1 << 16);
    file.salvage("a kernel's parameters", bytes)
}

pub struct Module {
    pub context: u64,
    pub handle: u64,
    pub cubin: Section,
}

pub fn modules(file: &mut Container, device: Place) -> Vec<Module> {
    let mut modules = Vec::new();
    for (place, context) in file.table_of(device, Part::Contexts, 40).rows() {
        for (place, module) in file.table_of(place, Part::Modules, 8).rows() {
            let (context, handle) = (context.u64(0), module.u64(0));
            let cubin = file.find(place, Part::Cubin);
            modules.extend(cubin.map(|cubin| Module { context, handle, cubin }));
        }
    }
    modules
}

pub struct Multiprocessor {
    pub place: Place,
    /// Drivers before 555 give neither.
    pub exception: Option<u32>,
    pub error_pc: Option<u64>,
}

pub fn multiprocessors(file: &mut Container, device: Place) -> Vec<Multiprocessor> {
    let multiprocessor = |(place, row): (Place, Row)| Multiprocessor {
        place,
        exception: exception(row.u32(8)),
        error_pc: (row.u32(12) != 0).then(|| row.u64(16)),
    };
    file.table_of(device, Part::Multiprocessors, 8).rows().map(multiprocessor).collect()
}

pub struct Warp {
    pub place: Place,
    pub grid_id: u64,
    pub block: [u32; 3],
    pub error_pc: Option<u64>,
    /// Halted by a trap or a breakpoint.
    pub broken: bool,
    active_lanes: u32,
}

pub fn warps(file: &mut Container, multiprocessor: Place) -> Vec<Warp> {
    let mut warps = Vec::new();
    for (place, block) in file.table_of(multiprocessor, Part::Blocks, 24).rows() {
        warps.extend(file.table_of(place, Part::Warps, 32).rows().map(|(place, row)| Warp {
            place,
            grid_id: block.u64(0),
            block: block.xyz(8),
            error_pc: (row.u32(24) != 0).then(|| row.u64(0)),
            broken: row.u32(20) != 0,
            active_lanes: row.u32(12) & row.u32(16),
        }));
    }
    warps
}

pub struct Lane {
    pub place: Place,
    /// The next instruction to run.
    pub pc: u64,
    pub thread: [u32; 3],
    pub exception: Option<u32>,
    /// False while the lane waits on another branch than the rest of its warp.
    pub active: bool,
}

pub fn lanes(file: &mut Container, warp: &Warp) -> Vec<Lane> {
    let lane = |(place, row): (Place, Row)| Lane {
        place,
        pc: row.u64(0),
        thread: row.xyz(20),
        exception: exception(row.u32(32)),
        active: warp.active_lanes.checked_shr(row.u32(16)).is_some_and(|rest| rest & 1 == 1),
    };
    file.table_of(warp.place, Part::Lanes, 48).rows().take(LANES_IN_A_WARP).map(lane).collect()
}

fn exception(code: u32) -> Option<u32> {
    (code != 0).then_some(code)
}

/// The sections that hold the registers and call stacks of one warp's lanes.
pub struct LaneSections(Vec<Section>);

impl LaneSections {
    pub fn of(file: &mut Container, lanes: &[Lane]) -> Self {
        let Some(lane) = lanes.first() else { return Self(Vec::new()) };
        let found = file.scan(|section| section.owner.table == lane.place.table);
        Self(file.salvage("the threads' state", found).unwrap_or_default())
    }

    fn find(&self, lane: &Lane, part: Part) -> Option<Section> {
        self.0.iter().find(|section| section.owner == lane.place && section.is(part)).copied()
    }

    pub fn registers(&self, file: &mut Container, lane: &Lane) -> Option<Vec<u32>> {
        words(file, self.find(lane, Part::Registers)?)
    }

    pub fn predicates(&self, file: &mut Container, lane: &Lane) -> Option<Vec<u32>> {
        words(file, self.find(lane, Part::Predicates)?)
    }

    /// Innermost first.
    pub fn return_addresses(&self, file: &mut Container, lane: &Lane) -> Vec<u64> {
        let table = self.find(lane, Part::CallStack).map(|section| file.table(section, 24));
        let table = table.and_then(|read| file.salvage("a call stack", read)).unwrap_or_default();
        let mut calls: Vec<_> = table.rows().map(|(_, row)| (row.u32(16), row.u64(8))).collect();
        calls.sort_unstable();
        calls.into_iter().map(|(_level, address)| address).collect()
    }
}

pub fn uniform_registers(file: &mut Container, warp: &Warp) -> Option<Vec<u32>> {
    words(file, file.find(warp.place, Part::UniformRegisters)?)
}

fn words(file: &mut Container, section: Section) -> Option<Vec<u32>> {
    let bytes = file.bytes(section, 1 << 12);
    let bytes = file.salvage("a thread's registers", bytes)?;
    Some(bytes.chunks_exact(4).map(|word| Row(word).u32(0)).collect())
}
