//! Reads the list of libraries that `ldconfig` keeps in /etc/ld.so.cache.

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER: usize = 48;
const ENTRY: usize = 24;

/// Each library's name and path, in the order that the loader tries them.
pub fn entries(file: &[u8]) -> Option<Vec<(&str, &str)>> {
    // Before glibc 2.32, a table in an older format comes first.
    let start = match file.starts_with(OLD_MAGIC) {
        true => word(file, 12)?.checked_mul(12)?.checked_add(16)?.checked_next_multiple_of(8)?,
        false => 0,
    };
    let cache = file.get(start..).filter(|cache| cache.starts_with(MAGIC))?;
    let text = |at: usize| {
        let rest = cache.get(at..)?;
        let length = rest.iter().take(4096).position(|&byte| byte == 0)?;
        std::str::from_utf8(&rest[..length]).ok()
    };
    let table = cache.get(HEADER..)?.chunks_exact(ENTRY).take(word(cache, MAGIC.len())?);
    Some(table.filter_map(|entry| text(word(entry, 4)?).zip(text(word(entry, 8)?))).collect())
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    usize::try_from(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?)).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn cache() -> Vec<u8> {
        let mut file = [MAGIC, &1_u32.to_ne_bytes()].concat();
        file.resize(HEADER, 0);
        file.extend([0x303_u32, 77, 72, 0, 0, 0].into_iter().flat_map(u32::to_ne_bytes));
        file.extend(b"/lib/libx.so.1\0");
        file
    }

    #[test]
    fn reads_both_layouts() {
        let mut combined = [OLD_MAGIC, &[0], &1_u32.to_ne_bytes(), &[0; 16]].concat();
        combined.extend(cache());
        for file in [cache(), combined] {
            assert_eq!(entries(&file).unwrap(), [("libx.so.1", "/lib/libx.so.1")]);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn damage_adds_no_entry(at in 0..87_usize, byte: u8, length in 0..=87_usize) {
            let mut file = cache();
            file[at] = byte;
            prop_assert!(entries(&file[..length]).is_none_or(|found| found.len() <= 1));
        }
    }
}
