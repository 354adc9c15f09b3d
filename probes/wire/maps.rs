//! The lines of /proc/PID/maps.

pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub access: &'a str,
    pub offset: u64,
    pub path: &'a str,
}

pub fn mappings(text: &str) -> impl Iterator<Item = Mapping<'_>> {
    text.lines().filter_map(|line| {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (access, offset) = (fields.next()?, hex(fields.next()?)?);
        Some(Mapping {
            start: hex(start)?,
            end: hex(end)?,
            access,
            offset,
            path: fields.nth(2).unwrap_or("").trim(),
        })
    })
}
