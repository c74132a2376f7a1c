//! The stored form, and reading it by absolute paths.

mod support;

use std::io::ErrorKind;

use bellerophon_tree::packed::{MAX_BYTES, MAX_ENTRIES, MAX_MOUNTS, MAX_VARIABLE, MAX_VARIABLES};
use bellerophon_tree::{Packed, View};
use support::*;

fn parses(bytes: &[u8]) -> bool {
    Packed::parse(bytes).is_some()
}

#[test]
fn only_the_whole_of_a_known_version_is_read() {
    let bytes = sample();
    let packed = Packed::parse(&bytes).unwrap();
    assert!(packed.variables().eq([(&b"K"[..], &b"v=1"[..]), (b"E", b"")]));
    assert_eq!([packed.entries(), Packed::parse(&[]).unwrap().entries()], [7, 0]);
    assert!((1..bytes.len()).all(|cut| !parses(&bytes[..cut])));
    assert!(!parses(&[&bytes[..], &[0]].concat()));
    assert!([0, 2].iter().all(|&version| !parses(&[&[version], &bytes[1..]].concat())));
}

#[test]
fn entries_must_make_a_tree() {
    let takes = |entries: &[Entry]| parses(&stored(&[], &[("/", entries)]));
    assert!(takes(&[(0, &"n".repeat(255), FOLDER, ""), (1, "l", LINK, &"t".repeat(4096))]));
    for name in ["", ".", "..", "a/b", "a\0", &"n".repeat(256)] {
        assert!(!takes(&[(0, name, FILE, "")]), "{name:?}");
    }
    for target in ["", "/file", "a\0", &"t".repeat(4097)] {
        assert!(!takes(&[(0, "link", LINK, target)]), "{target:?}");
    }
    for entries in [
        &[(1, "its own parent", FOLDER, "")][..],
        &[(0, "file", FILE, ""), (1, "under a file", FILE, "")],
        &[(0, "twice", FILE, ""), (0, "twice", FOLDER, "")],
        &[(0, "b", FILE, ""), (0, "a", FILE, "")],
        &[(0, "folder", FOLDER, "with contents")],
        &[(0, "unknown", 3, "")],
    ] {
        assert!(!takes(entries), "{entries:?}");
    }
}

#[test]
fn mounts_have_one_spelling_and_variables_are_c_strings() {
    for path in ["", ".", "a", "/a/", "//", "/a/..", "/.", &"/a".repeat(2049)] {
        assert!(!parses(&stored(&[], &[(path, &[])])), "{path:?}");
    }
    assert!(!parses(&stored(&[], &[("/a", &[]), ("/a", &[])])));
    for variable in [("", "v"), ("a=", "v"), ("a\0", "v"), ("a", "v\0")] {
        assert!(!parses(&stored(&[variable], &[])), "{variable:?}");
    }
}

#[test]
fn each_limit_is_exact() {
    let edge = |most: usize, make: &dyn Fn(usize) -> Vec<u8>| {
        assert_eq!([most, most + 1].map(|count| parses(&make(count))), [true, false], "{most}");
    };
    let paths: Vec<_> = (0..MAX_ENTRIES).map(|number| format!("/{number:06}")).collect();
    let entries: Vec<_> = paths.iter().map(|path| (0, &path[1..], FILE, "")).collect();
    let mounts: Vec<_> = paths.iter().map(|path| (&path[..], &[][..])).collect();
    edge(MAX_VARIABLES, &|count| stored(&vec![("a", ""); count], &[]));
    edge(MAX_VARIABLE, &|count| stored(&[("a", &"v".repeat(count - 1))], &[]));
    edge(MAX_MOUNTS, &|count| stored(&[], &mounts[..count]));
    edge(MAX_ENTRIES, &|count| stored(&[], &[("/a", &entries[..9]), ("/", &entries[..count - 9])]));
    edge(MAX_BYTES, &|size| {
        let (head, mut bytes) = (stored(&[], &[("/", &entries[..1])]), vec![0; size]);
        let length = ((size - head.len()) as u32).to_le_bytes();
        bytes[..head.len()].copy_from_slice(&[&head[..head.len() - 4], &length].concat());
        bytes
    });
}

#[test]
fn a_view_takes_the_longest_mount_and_stays_in_it() {
    fn shared<T: Send + Sync>(view: T) -> T {
        view
    }
    let bytes = sample();
    let view = shared(View::new(&Packed::parse(&bytes).unwrap()));
    let read = |path: &str| view.read(path.as_bytes()).map_err(|error| error.kind());
    for path in ["/file", "file", "./file", "//a/./b/../back"] {
        assert_eq!(read(path), Ok(&b"hello"[..]), "{path}");
    }
    assert_eq!(read("/a//x/other"), Ok(&b"far"[..]));
    for (path, kind) in [
        ("/a/xother", ErrorKind::NotFound),
        ("", ErrorKind::NotFound),
        ("/a", ErrorKind::IsADirectory),
        ("/file/", ErrorKind::NotADirectory),
        ("/a/x/../../file", ErrorKind::PermissionDenied),
        ("/up/file", ErrorKind::PermissionDenied),
    ] {
        assert_eq!(read(path), Err(kind), "{path}");
    }
    assert_eq!(view.list(b"/a").unwrap(), [&b"b"[..], b"back"]);
    assert_eq!(view.list(b"/file").unwrap_err().kind(), ErrorKind::NotADirectory);
    let folders = ["/", ".", "/a/x", "/file", "/none"].map(|path| view.is_folder(path.as_bytes()));
    assert_eq!(folders, [true, true, true, false, false]);
}
