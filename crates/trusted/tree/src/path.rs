//! Follows paths. None leaves the folder where it starts, by `..`, by a slash or by a link.

use std::borrow::Cow;

use crate::{Error, Id, Kind, Result, Tree};

/// The most bytes in a name.
pub const MAX_NAME: usize = 255;
/// The most bytes in a path, or in the target of a link.
pub const MAX_PATH: usize = 4096;
/// The most links that one path may pass, as on Linux.
const MAX_LINKS: usize = 40;

/// A path, and the folder that it starts from and must stay in.
#[derive(Clone, Copy)]
pub struct At<'p>(pub Id, pub &'p [u8]);

/// Where a path ends.
pub(crate) struct Place {
    pub folder: Id,
    /// `None` if the path ends in `.` or `..`, and so at `folder` itself.
    pub name: Option<Vec<u8>>,
    /// What is there.
    pub node: Option<Id>,
    /// Whether a final slash says that only a folder will do.
    pub wants_folder: bool,
}

impl Tree<'_> {
    /// The node at a path. A link at its end is followed if `follow`, or if a slash comes after it.
    pub fn find(&self, at: At, follow: bool) -> Result<Id> {
        self.occupant(&self.locate(at, follow || at.1.ends_with(b"/"))?)
    }

    pub(crate) fn occupant(&self, place: &Place) -> Result<Id> {
        let id = place.node.ok_or(Error::NotFound)?;
        if place.wants_folder && !self.is_folder(id) { Err(Error::NotFolder) } else { Ok(id) }
    }

    pub(crate) fn locate(&self, At(start, path): At, follow: bool) -> Result<Place> {
        check(path)?;
        if !self.is_folder(start) {
            return Err(Error::NotFolder);
        }
        let (mut folder, mut wants_folder, mut links) = (start, path.ends_with(b"/"), 0);
        // The names still to pass, the next one last.
        let mut rest: Vec<&[u8]> = names(path).rev().collect();
        while let Some(name) = rest.pop() {
            match name {
                b"." => continue,
                b".." if folder == start => return Err(Error::Outside),
                b".." => {
                    folder = self.node(folder)?.parent;
                    continue;
                }
                _ if name.len() > MAX_NAME => return Err(Error::TooLong),
                _ => {}
            }
            let id = self.names.get(&(folder, Cow::Borrowed(name))).map(|&(_, id)| id);
            let is_last = rest.is_empty();
            match id.and_then(|id| self.nodes.get_key_value(&id)) {
                Some((_, link)) if link.kind == Kind::Link && (follow || !is_last) => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Error::Loop);
                    }
                    wants_folder |= is_last && link.contents.ends_with(b"/");
                    rest.extend(names(&link.contents).rev());
                }
                _ if is_last => {
                    return Ok(Place { folder, name: Some(name.into()), node: id, wants_folder });
                }
                Some((&id, node)) if node.kind == Kind::Folder => folder = id,
                Some(_) => return Err(Error::NotFolder),
                None => return Err(Error::NotFound),
            }
        }
        Ok(Place { folder, name: None, node: Some(folder), wants_folder })
    }
}

/// Refuses what is not a relative path. The target of every link has passed this.
pub(crate) fn check(path: &[u8]) -> Result {
    match path {
        [] => Err(Error::NotFound),
        [b'/', ..] => Err(Error::Outside),
        _ if path.len() > MAX_PATH => Err(Error::TooLong),
        _ if path.contains(&0) => Err(Error::Invalid),
        _ => Ok(()),
    }
}

pub(crate) fn is_name(name: &[u8]) -> bool {
    let is_plain = !name.contains(&b'/') && !name.contains(&0);
    is_plain && name.len() <= MAX_NAME && !matches!(name, b"" | b"." | b"..")
}

pub(crate) fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}
