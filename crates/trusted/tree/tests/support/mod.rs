//! Writes the stored form, apart from the encoder and with none of its checks.

pub const FOLDER: u8 = 0;
pub const FILE: u8 = 1;
pub const LINK: u8 = 2;
/// The time of everything that is packed.
pub const PACKED_AT: u64 = 7000;

/// A parent, a name, a kind and contents.
pub type Entry<'a> = (u32, &'a str, u8, &'a str);

pub fn stored(variables: &[(&str, &str)], mounts: &[(&str, &[Entry])]) -> Vec<u8> {
    let count = |count: usize| (count as u32).to_le_bytes();
    let text = |text: &str| [&count(text.len()), text.as_bytes()].concat();
    let time = PACKED_AT.to_le_bytes();
    let mut out = [&[1][..], &count(variables.len())].concat();
    out.extend(variables.iter().flat_map(|(name, value)| [text(name), text(value)].concat()));
    out.extend(count(mounts.len()));
    for (path, entries) in mounts {
        out.extend([&text(path)[..], &time, &count(entries.len())].concat());
        for &(parent, name, kind, contents) in *entries {
            let parent = parent.to_le_bytes();
            out.extend([&parent[..], &text(name), &[kind], &time, &text(contents)].concat());
        }
    }
    out
}

pub fn sample() -> Vec<u8> {
    let root = [
        (0, "a", FOLDER, ""),
        (0, "file", FILE, "hello"),
        (0, "loop", LINK, "loop"),
        (0, "up", LINK, ".."),
        (1, "b", FOLDER, ""),
        (1, "back", LINK, "../file"),
    ];
    stored(&[("K", "v=1"), ("E", "")], &[("/", &root), ("/a/x", &[(0, "other", FILE, "far")])])
}
