//! Packed files, and WASI's calls on them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use tree::{At, Id, Kind, Packed, Tree, View};
use wasi::{Function, Host, Output, Process};

use crate::VECTORS;

/// What the sample's second mount holds. No call has a descriptor for it.
const HIDDEN: &[u8] = b"far";
const BUDGET: usize = 4096;
const MAX_CALLS: usize = 200;
/// The tree's price for a node or a name.
const RECORD: usize = 256;

/// Memory starts with these, 16 bytes apart. The last two are iovecs and a timer's clock and time.
const SLOTS: [&[u8]; 12] = [
    b"a/b/c/../../..",
    b"file/",
    b"a/back",
    b"loop",
    b"up/a/x/other",
    b"../a/x/other",
    b"/a/x/other",
    b"./n/m/../..",
    b"b/n",
    b"m/",
    b"\0\x02\0\0\x03\0\0\0\0\x01\0\0\0\x02\0\0",
    b"\x01\0\0\0\0\0\0\0\x09",
];
const MEMORY: usize = 1024;

pub fn files(bytes: &[u8]) -> Result<&'static str, String> {
    let packed = Packed::parse(bytes).ok_or("malformed")?;
    let (tree, view) = (Tree::new(&packed, 0), View::new(&packed));
    assert_eq!(walk(&tree).len(), packed.entries());
    assert!(tree.mounts().iter().all(|(path, _)| view.list(path).unwrap().is_sorted()));
    Ok("decodes")
}

/// A call is a byte that counts into [`Function::ALL`], and then one for each [`argument`].
pub fn calls(bytes: &[u8]) -> Result<&'static str, String> {
    let packed = Packed::parse(&VECTORS["files"]["decodes--sample"]).unwrap();
    let mut process = Process::new(Liar(0), vec![b"it".into()], &packed, BUDGET);
    let close = Function::named("fd_close").unwrap();
    assert_eq!(process.call(close, &mut [], &[4]), Ok(0));
    let (mut bytes, mut last, mut monotonic) = (bytes.iter().copied(), Ok(0), 0);
    for _ in 0..MAX_CALLS {
        let Some(number) = bytes.next().filter(|_| last.is_ok()) else { break };
        let function = Function::ALL[usize::from(number) % Function::ALL.len()];
        let args: Vec<_> = bytes.by_ref().take(function.params().len()).map(argument).collect();
        let mut memory = [0; MEMORY];
        for (place, slot) in memory.chunks_mut(16).zip(SLOTS) {
            place[..slot.len()].copy_from_slice(slot);
        }
        last = process.call(function, &mut memory, &args);
        let shows = memory.windows(HIDDEN.len()).any(|it| it == HIDDEN);
        assert!(!shows || function.name() == "random_get");
        assert!(process.tree().used() <= BUDGET);

        let clock = Function::named("clock_time_get").unwrap();
        assert_eq!(process.call(clock, &mut memory, &[1, 0, 0]), Ok(0));
        let now = u64::from_le_bytes(*memory.first_chunk().unwrap());
        assert!(std::mem::replace(&mut monotonic, now) <= now);
    }
    (0..MAX_CALLS as u64 + 5).for_each(|fd| _ = process.call(close, &mut [], &[fd]));
    check_changes(&Tree::new(&packed, 0), process.tree());
    match last {
        Ok(0) => Ok("succeeds"),
        Ok(errno) => Err(format!("errno-{errno}")),
        Err(_) => Ok("exits"),
    }
}

/// A small number, the address of a slot, or a number near a power of two.
fn argument(byte: u8) -> u64 {
    match u64::from(byte) {
        small @ ..96 => small,
        slot @ ..128 => 16 * (slot - 96),
        power @ ..192 => 1 << (power - 128),
        power => u64::MAX >> (255 - power),
    }
}

/// With nothing open, the hidden mount is as it was, and the budget pays only for what has a name.
fn check_changes(before: &Tree, after: &Tree) {
    let hidden = |tree: &Tree| {
        let root = tree.mounts()[1].1;
        let file = tree.find(At(root, b"other"), false).unwrap();
        (tree.stat(root), tree.stat(file), tree.contents(file).unwrap() == HIDDEN)
    };
    assert_eq!(hidden(before), hidden(after));

    let (old, new) = (walk(before), walk(after));
    let made = new.iter().filter(|(place, _)| !old.contains_key(place));
    let mut paid: usize = made.map(|(_, (name, _))| RECORD + 2 * name.len()).sum();
    let mut copied = 0;
    for id in new.values().map(|&(_, id)| id).collect::<BTreeSet<_>>() {
        let size = after.stat(id).unwrap().size as usize;
        if before.stat(id).is_ok() { copied += size } else { paid += RECORD + size }
    }
    assert!((paid..=paid + copied).contains(&after.used()));
}

/// Every name, by its place. Each leads to its node and counts there, and no folder has two.
fn walk<'t>(tree: &'t Tree) -> BTreeMap<u64, (&'t [u8], Id)> {
    let (mut all, mut counts) = (BTreeMap::new(), BTreeMap::new());
    let mut folders: Vec<_> = tree.mounts().iter().map(|&(_, root)| root).collect();
    while let Some(folder) = folders.pop() {
        for it in tree.list(folder, 0) {
            assert_eq!(tree.find(At(folder, it.name), false), Ok(it.id));
            assert!(all.insert(it.place, (it.name, it.id)).is_none());
            *counts.entry(it.id).or_insert(0) += 1;
            if tree.stat(it.id).unwrap().kind == Kind::Folder {
                assert_eq!((tree.number_above(it.id), counts[&it.id]), (Ok(folder.number()), 1));
                folders.push(it.id);
            }
        }
    }
    assert!(counts.into_iter().all(|(id, count)| tree.stat(id).unwrap().names == count));
    all
}

/// Goes round its answers, honest and not.
struct Liar(usize);

impl Liar {
    fn pick<T, const N: usize>(&mut self, answers: [T; N]) -> T {
        self.0 += 1;
        answers.into_iter().nth(self.0 % N).unwrap()
    }

    fn count(&mut self, most: usize) -> io::Result<usize> {
        let error = Err(io::ErrorKind::Other.into());
        self.pick([Ok(most), Ok(1), Ok(0), Ok(most + 1), Ok(most), Ok(usize::MAX), error])
    }
}

impl Host for Liar {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.count(into.len())
    }

    fn write(&mut self, _: Output, bytes: &[u8]) -> io::Result<usize> {
        self.count(bytes.len())
    }

    fn now(&mut self) -> u64 {
        let last = if self.0 > 50 { u64::MAX } else { 7 };
        self.pick([5, 1 << 60, 0, 9, last])
    }

    fn sleep(&mut self, _: u64) {}
}
