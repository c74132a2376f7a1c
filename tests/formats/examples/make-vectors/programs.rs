//! Packed files, and WASI's calls on them.

#[path = "../../../../crates/trusted/tree/tests/support/mod.rs"]
mod support;

use support::{Entry, FILE, FOLDER, LINK, sample, stored};
use wasi::Function;

use crate::{save, with};

pub fn write_files() {
    let of = |entries: &[Entry]| stored(&[], &[("/", entries)]);
    for (name, bytes) in [
        ("decodes--sample", sample()),
        ("decodes--one-variable", stored(&[("N", "v")], &[])),
        ("malformed--version-0", with(&sample(), 0, &[0])),
        ("malformed--absolute-link", of(&[(0, "link", LINK, "/file")])),
        ("malformed--name-of-two-dots", of(&[(0, "..", FOLDER, "")])),
        ("malformed--name-twice", of(&[(0, "a", FILE, ""), (0, "a", FILE, "")])),
        ("malformed--own-parent", of(&[(1, "a", FOLDER, "")])),
    ] {
        save("files", name, bytes);
    }
}

/// From 96 on, an argument is the address of a slot of the judge's memory. 127 is a free one.
pub fn write_calls() {
    for (name, calls) in [
        (
            "succeeds--write-and-read",
            "path_open 3 1 98 6 0 66 0 0 127, fd_write 4 106 2 127, fd_seek 4 0 0 127, \
             fd_read 4 106 2 127, fd_filestat_set_size 4 1, fd_renumber 4 1, fd_close 1",
        ),
        (
            "succeeds--make-move-and-remove",
            "path_create_directory 3 103 3, path_symlink 97 4 3 103 5, path_rename 3 103 3 3 96 3, \
             path_link 3 0 97 4 3 105 1, path_unlink_file 3 97 4, fd_readdir 3 127 90 0 126",
        ),
        (
            "succeeds--streams-and-sleep",
            "fd_read 0 106 2 127, fd_write 1 106 2 127, poll_oneoff 106 126 1 125",
        ),
        (
            "errno-44--in-a-removed-folder",
            "path_open 3 0 96 3 2 0 0 0 127, path_remove_directory 3 96 3, path_create_directory 4 105 1",
        ),
        ("errno-28--folder-into-itself", "path_rename 3 96 1 3 96 5"),
        ("errno-32--link-loop", "path_filestat_get 3 1 99 4 127"),
        ("errno-51--past-the-budget", "path_open 3 0 97 4 0 64 0 0 127, fd_allocate 4 140 1"),
        ("errno-63--out-by-a-link", "path_open 3 1 100 12 0 2 0 0 127"),
        ("errno-21--past-memory", "random_get 223 9"),
        ("exits--with-3", "proc_exit 3"),
    ] {
        // The judge has closed descriptor 4, so that is the first to be opened.
        let bytes = calls.split([' ', ',']).filter(|word| !word.is_empty()).map(|word| {
            let number = Function::ALL.iter().position(|function| function.name() == word);
            number.map_or_else(|| word.parse().unwrap(), |number| number as u8)
        });
        save("wasi", name, bytes.collect::<Vec<u8>>());
    }
}
