//! Opens the volumes and the state that the host offers, into a tree. Not part of the SDK's interface.

use std::io::{self, ErrorKind};

use sealed::app::{Release, VersionKey};
use sealed::head::MAX_AUTHENTICATOR;
use sealed::state::{self, Root};
use sealed::volume::{Label, Reader, Source};
use tree::packed::MAX_BYTES;
use tree::volume::{Extent, Index};
use tree::{BLOCK, MAX_PATH, Outline, Packed, Tree};
use unlock::PayloadKey;

use crate::link::storage::{self, MAX_VOLUMES, Payload, ask, send};
use crate::{link, table};

/// Where the host says that a volume or the state goes.
pub struct Mount {
    /// Its absolute path.
    pub path: &'static [u8],
    /// Whether it is the state.
    pub is_state: bool,
    number: u8,
}

/// A volume whose names are in a tree.
pub struct Volume {
    /// What its developer called it.
    pub name: &'static str,
    /// The number that its developer gave it.
    pub serial: u64,
    reader: Reader<Payload>,
    files_start: u64,
}

/// A state that is in a tree.
pub struct State(VersionKey);

/// What the host offers. That includes each volume that the package expects.
pub fn list() -> io::Result<Vec<Mount>> {
    link::release()?;
    let listed = &*ask(&[&[storage::LIST]], (MAX_VOLUMES + 1) * (MAX_PATH + 2))?.leak();
    let lines = listed.split(|byte| *byte == 0).filter_map(<[u8]>::split_first);
    let mounts =
        Vec::from_iter((0..=MAX_VOLUMES as u8).zip(lines).map(|(number, (kind, path))| Mount {
            path,
            is_state: *kind == storage::STATE,
            number,
        }));
    if mounts.iter().filter(|mount| mount.is_state).count() > 1 {
        return Err(refuse("a program has one state"));
    }
    if expected().any(|(path, _)| !mounts.iter().any(|it| it.path == path && !it.is_state)) {
        return Err(refuse("a volume that the package expects is missing"));
    }
    Ok(mounts)
}

/// The one of them that is at `path`.
pub(crate) fn find(path: &str, is_state: bool) -> io::Result<Mount> {
    let path = format!("/{}", path.trim_matches('/'));
    let found =
        list()?.into_iter().find(|it| (it.path, it.is_state) == (path.as_bytes(), is_state));
    let what = if is_state { "state" } else { "volume" };
    found.ok_or_else(|| refuse(&format!("the program was given no {what} at {path}")))
}

impl Volume {
    /// Gets its key, and adds its names to `tree`, as the volume of that `number`.
    pub fn open(mount: &Mount, tree: &mut Tree<'static>, number: u8) -> io::Result<Self> {
        let (release, mut payload) = (link::release()?, Payload::open(mount.number)?);
        let mut label = [0; Label::LENGTH];
        let label = payload.fetch(0, &mut label).and_then(|()| Label::read(&mut &label[..]));
        let label = label.map_err(damaged_volume)?;
        let app = key_for(&release, "volume", label.version)?;
        let key = match table::is_development() {
            true => PayloadKey::new([0; 32]),
            false => {
                let sealed = ask(&[&[storage::AUTHENTICATOR, mount.number]], MAX_AUTHENTICATOR)?;
                link::unlock(link::UNLOCK_VOLUME, &sealed, label.purpose(release.app))?
            }
        };
        let mut reader = label.open(&key, &app, payload);
        let index = read_index(&mut reader).map_err(damaged_volume)?;
        let Index { name, serial, names } = Index::parse(index).ok_or_else(unknown_form)?;
        // A package that expects any volume takes no other.
        if expected().next().is_some() && !expected().any(|it| it == (mount.path, name.as_bytes()))
        {
            return Err(refuse("a volume is not the one that the package expects at its path"));
        }
        tree.mount_volume(mount.path, &names, number).map_err(|why| misplaced(why.into()))?;
        Ok(Self { name, serial, reader, files_start: 8 + index.len() as u64 })
    }

    /// Fills `into` from `offset` of `file`, which has that much.
    pub fn read(&mut self, file: Extent, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let offset = self.files_start.saturating_add(file.offset).saturating_add(offset);
        self.reader.read_exact_at(offset, into).map_err(damaged_volume)
    }
}

impl State {
    /// Reads all of it into `tree`, and so checks all of it before anything is written.
    pub fn open(mount: &Mount, tree: &mut Tree<'static>) -> io::Result<Self> {
        let (release, root) = (link::release()?, ask(&[&[storage::ROOT]], 2 * MAX_BYTES)?);
        let (mut version, mut outline) = (None, &[][..]);
        if !root.is_empty() {
            let root = Root::parse(&root).map_err(damaged_state)?;
            let plain = root.open(&key_for(&release, "state", root.version)?);
            outline = std::mem::take(&mut *plain.map_err(damaged_state)?).leak();
            version = Some(root.version);
        }
        let get = |key: &_| {
            let sealed = ask(&[&[storage::GET], &state::block_name(key)], 2 * BLOCK);
            sealed.and_then(|sealed| state::open_block(key, &sealed)).map_err(damaged_state)
        };
        let outline = Packed::parse(outline).ok_or_else(unknown_form)?;
        tree.mount_state(mount.path, &outline, get).map_err(misplaced)?;
        let state = Self(release.key);
        // An older version knows the keys of its own blocks, and could forge them.
        if version != Some(state.0.version()) {
            tree.forget_all_blocks();
            state.commit(tree)?;
        }
        Ok(state)
    }

    /// Stores what has changed, all of it or none.
    pub fn commit(&self, tree: &mut Tree) -> io::Result<()> {
        let put = |plain: &[u8]| {
            let (key, sealed) = state::seal_block(plain)?;
            send(&[&[storage::PUT], &state::block_name(&key), &sealed]).map(|_| key)
        };
        tree.commit(put, |Outline { bytes, blocks }| {
            let names = Vec::from_iter(blocks.iter().map(state::block_name));
            let (count, root) = ((names.len() as u32).to_le_bytes(), Root::seal(&self.0, &bytes)?);
            send(&[&[storage::COMMIT], &count, names.as_flattened(), &root]).map(drop)
        })
    }
}

/// Each path at which the package expects a volume, and that volume's name.
fn expected() -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
    let entries = table::entries(table::own());
    entries.filter_map(|(key, name)| Some((key.strip_prefix(table::VOLUME)?, name)))
}

fn key_for(release: &Release, what: &str, version: u16) -> io::Result<VersionKey> {
    let (own, floor) = (release.key.version(), release.floor);
    release.key.at(version).filter(|_| version >= floor).ok_or_else(|| {
        refuse(&format!(
            "the {what} is from version {version} of the app, and this package takes {floor} to {own}"
        ))
    })
}

fn read_index(reader: &mut Reader<Payload>) -> io::Result<&'static [u8]> {
    let mut length = [0; 8];
    reader.read_exact_at(0, &mut length)?;
    let mut index = vec![0; u64::from_le_bytes(length).min(MAX_BYTES as u64) as usize];
    reader.read_exact_at(8, &mut index).map(|()| &*index.leak())
}

fn damaged_volume(_: io::Error) -> io::Error {
    refuse("a volume was cut or changed, or is not this app's")
}

fn damaged_state(_: io::Error) -> io::Error {
    refuse("the state was cut, changed or mixed with another, or is not this app's")
}

fn unknown_form() -> io::Error {
    refuse("a volume or the state was made by a newer Bellerophon than this program's")
}

fn misplaced(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::AlreadyExists => {
            refuse("a volume or the state is inside or around another of the program's folders")
        }
        ErrorKind::CrossesDevices => refuse("the state was made at another path"),
        ErrorKind::StorageFull => refuse("the state is larger than the program's heap"),
        _ => error,
    }
}

fn refuse(why: &str) -> io::Error {
    link::tell(link::BAD_STORAGE, why.as_bytes());
    io::Error::new(ErrorKind::InvalidData, why)
}
