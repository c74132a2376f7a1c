//! Files that last from one run to the next.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use tree::{At, Error, Packed, Tree};

use crate::files::{as_text, within};
use crate::mounts;

/// Two copies would drop each other's blocks.
static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// The files of this program's app, which the host keeps encrypted. All of them are in the heap.
///
/// They open in any later version of the app, on any machine of the same manufacturer. **The host
/// can put back an earlier commit, or run two copies.** It can do nothing else to them.
///
/// ```no_run
/// let mut state = bellerophon_sdk::State::open("/state")?;
/// let visits = state.read("visits")?.map_or(0, <[u8]>::len);
/// state.write("visits", "|".repeat(visits + 1))?;
/// state.commit()?;
/// # std::io::Result::Ok(())
/// ```
pub struct State {
    tree: Tree<'static>,
    store: mounts::State,
    _claim: Claim,
}

struct Claim;

impl State {
    /// The state that `bellerophon run --state` put at `path`. It fails while one is open.
    ///
    /// If an older version wrote it, it becomes this version's, and the older one is then refused.
    pub fn open(path: &str) -> io::Result<Self> {
        if IS_OPEN.swap(true, Ordering::Acquire) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "the state is open already"));
        }
        let (_claim, mut tree) = (Claim, Tree::new(&Packed::default(), usize::MAX));
        let store = mounts::State::open(&mounts::find(path, true)?, &mut tree)?;
        Ok(Self { tree, store, _claim })
    }

    /// The whole of a file, if there is one, by its path in the state.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Option<&[u8]>> {
        match self.tree.find(within(&self.tree, path.as_ref())?, true) {
            Err(Error::NotFound) => Ok(None),
            file => Ok(Some(self.tree.contents(file?)?)),
        }
    }

    /// Makes or replaces a file, and any folders above it.
    pub fn write(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let (at @ At(root, path), bytes) = (within(&self.tree, path.as_ref())?, bytes.as_ref());
        for (end, _) in path.iter().enumerate().filter(|(_, byte)| **byte == b'/') {
            match self.tree.create_folder(At(root, path.get(..end).unwrap_or_default())) {
                Ok(_) | Err(Error::Exists) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let file = self.tree.find(at, true).or_else(|_| self.tree.create_file(at, true))?;
        self.tree.write(file, 0, bytes)?;
        Ok(self.tree.resize(file, bytes.len() as u64)?)
    }

    /// Removes a file, or an empty folder.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        let at = within(&self.tree, path.as_ref())?;
        Ok(match self.tree.remove_file(at) {
            Err(Error::IsFolder) => self.tree.remove_folder(at),
            removed => removed,
        }?)
    }

    /// The names in a folder, in order. It fails if one is not UTF-8.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        as_text(self.tree.sorted_names(self.tree.find(within(&self.tree, path.as_ref())?, true)?)?)
    }

    /// Stores every change since the last commit, all of them or none. Nothing else stores any.
    pub fn commit(&mut self) -> io::Result<()> {
        self.store.commit(&mut self.tree)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        IS_OPEN.store(false, Ordering::Release);
    }
}
