//! Volumes and states: where the host may put them, and what a commit stores.

mod support;

use std::io::{self, ErrorKind};

use bellerophon_tree::Error::*;
use bellerophon_tree::packed::MAX_ENTRIES;
use bellerophon_tree::volume::Extent;
use bellerophon_tree::{At, BLOCK, Block, Id, Packed, Tree, Unsaved};
use support::{Entry, FILE, FOLDER};

/// An offset and a length, as a volume's index has them.
const EXTENT: &str = "\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";

fn parse(bytes: Vec<u8>) -> Packed<'static> {
    Packed::parse(bytes.leak()).unwrap()
}

fn index(entries: &[Entry]) -> Packed<'static> {
    parse(support::stored(&[], &[("/", entries)]))
}

fn sample() -> Tree<'static> {
    Tree::new(&parse(support::sample()), 1 << 30)
}

fn last_mount(tree: &Tree) -> Id {
    tree.mounts().last().unwrap().1
}

/// Keeps each block under its number.
#[derive(Default)]
struct Disk {
    blocks: Vec<Vec<u8>>,
    outline: Vec<u8>,
}

impl Disk {
    /// Gives how many blocks it stored, or `None` if it kept no outline.
    fn commit(&mut self, tree: &mut Tree) -> io::Result<Option<usize>> {
        let (before, mut kept) = (self.blocks.len(), false);
        let put = |bytes: &[u8]| {
            self.blocks.push(bytes.into());
            Ok([self.blocks.len() as u8 - 1; 32])
        };
        tree.commit(put, |outline| {
            (self.outline, kept) = (outline.bytes, true);
            Ok(())
        })?;
        Ok(kept.then_some(self.blocks.len() - before))
    }

    fn mount(&self, path: &'static str) -> io::Result<(Tree<'static>, Id)> {
        let (mut tree, get) = (sample(), |block: &Block| Ok(&self.blocks[usize::from(block[0])]));
        tree.mount_state(path.as_bytes(), &parse(self.outline.clone()), get)?;
        let root = last_mount(&tree);
        Ok((tree, root))
    }
}

#[test]
fn a_mount_neither_hides_a_name_nor_lies_in_another_mount() {
    let mut tree = sample();
    let mut mount = |path: &'static str| tree.mount_volume(path.as_bytes(), &index(&[]), 0);
    assert_eq!(["/data/one", "/data/only", "/files"].map(&mut mount), [Ok(()); 3]);
    let packed = ["/", "/file", "/a", "/a/new", "/loop"];
    let mounted = ["/data", "/data/one", "/data/one/inner"];
    for path in [&packed[..], &mounted, &["relative", "/new/../file", "/new/"]].concat() {
        assert_eq!(mount(path), Err(Exists), "{path}");
    }
    assert_eq!(Disk::default().mount("/file").err().unwrap().kind(), ErrorKind::AlreadyExists);

    // Only packed files leave room beside them at the root.
    let mut tree = Tree::new(&Packed::default(), 0);
    tree.mount_volume(b"/", &index(&[]), 0).unwrap();
    assert_eq!(tree.mount_volume(b"/data", &index(&[]), 1), Err(Exists));
}

#[test]
fn a_volume_s_file_is_an_extent_and_cannot_be_written() {
    let mut tree = sample();
    assert_eq!(tree.mount_volume(b"/data", &index(&[(0, "cut", FILE, "x")]), 3), Err(Invalid));
    let entries = [(0, "file", FILE, EXTENT), (0, "folder", FOLDER, "")];
    tree.mount_volume(b"/data", &index(&entries), 3).unwrap();
    let file = tree.find(At(last_mount(&tree), b"file"), true).unwrap();
    assert_eq!(tree.extent(file), Some(Extent { volume: 3, offset: 1, length: 2 }));
    assert_eq!(
        (tree.contents(file).err(), tree.write(file, 0, b"x")),
        (Some(Invalid), Err(ReadOnly))
    );
}

#[test]
fn a_commit_stores_what_changed_and_opens_only_at_its_own_path() {
    let mut disk = Disk::default();
    let (mut tree, root) = disk.mount("/state").unwrap();
    tree.create_file(At(tree.mounts()[0].1, b"in memory"), true).unwrap();
    assert_eq!(disk.commit(&mut tree).unwrap(), None);

    tree.create_folder(At(root, b"folder")).unwrap();
    tree.create_link(At(root, b"link"), b"folder/file").unwrap();
    let (file, mut bytes) =
        (tree.create_file(At(root, b"link"), true).unwrap(), vec![7; 3 * BLOCK]);
    tree.write(file, 0, &bytes).unwrap();
    assert_eq!(disk.commit(&mut tree).unwrap(), Some(3));
    bytes[BLOCK] = 8;
    tree.write(file, BLOCK as u64, &[8]).unwrap();
    assert_eq!([(); 2].map(|()| disk.commit(&mut tree).unwrap()), [Some(1), None]);

    let (tree, root) = disk.mount("/state").unwrap();
    assert_eq!(tree.contents(tree.find(At(root, b"link"), true).unwrap()), Ok(&bytes[..]));
    assert_eq!(tree.unsaved(), Unsaved::Nothing);
    assert_eq!(disk.mount("/elsewhere").err().unwrap().kind(), ErrorKind::CrossesDevices);
}

#[test]
fn a_state_that_the_next_run_could_not_read_is_not_committed() {
    let mut disk = Disk::default();
    let (mut tree, root) = disk.mount("/state").unwrap();
    for number in 0..MAX_ENTRIES {
        tree.create_file(At(root, number.to_string().as_bytes()), true).unwrap();
    }
    assert_eq!(disk.commit(&mut tree).unwrap(), Some(0));
    tree.create_file(At(root, b"one more"), true).unwrap();
    assert_eq!(disk.commit(&mut tree).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(parse(disk.outline).entries(), MAX_ENTRIES);
}
