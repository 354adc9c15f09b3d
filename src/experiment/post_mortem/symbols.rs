//! What a module's symbol table says about the pointers that its kernels can come by.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

pub struct Symbols {
    pub calls_malloc: bool,
    /// The name and size of each variable that has room for a pointer and no value to start with.
    pub variables: Vec<(String, u64)>,
}

impl Symbols {
    /// None for PTX, and for a fatbin that is compressed.
    pub fn of(image: &[u8]) -> Option<Self> {
        let cubin = object::File::parse(&image[memchr::memmem::find(image, b"\x7fELF")?..]).ok()?;
        let variables = cubin.symbols().filter_map(|symbol| {
            let section = cubin.section_by_index(symbol.section_index()?).ok()?;
            let is_variable = symbol.kind() != SymbolKind::Section
                && matches!(section.name().ok()?, ".nv.global" | ".nv.constant3");
            let contents = section.data_range(symbol.address(), symbol.size()).ok().flatten();
            let is_zero = contents.unwrap_or_default().iter().all(|&byte| byte == 0);
            (is_variable && is_zero && symbol.size() >= 8)
                .then_some((symbol.name().ok()?.to_owned(), symbol.size()))
        });
        let calls_malloc = cubin.symbol_by_name("malloc").is_some();
        Some(Self { calls_malloc, variables: variables.collect() })
    }
}
