//! What follows a program's threads in its image: the table of secrets, then any annex.

use image::{Error, Image, Program, R, Region};
use sdk::table::{self, ANNEX, DEVELOPMENT, FILES};

use crate::check_secrets;

/// What an image holds beside a program and its secrets.
#[derive(Default)]
pub struct Extras<'a> {
    /// From [`crate::Files::encode`].
    pub files: &'a [u8],
    /// If the program is a runtime, what it runs.
    pub annex: Option<Annex>,
    /// Further entries of the table, whose names are the SDK's own.
    pub entries: &'a [(&'a [u8], &'a [u8])],
    /// What an auditor needs, beside the program, to lay it out again.
    pub recipe: &'a [u8],
    /// Has the stub ask in version 2 of local attestation, which the first release's enclaves do not answer.
    pub post_quantum: bool,
}

/// Pages for a runtime, which start at a fixed distance from the table of secrets.
pub struct Annex {
    /// By rising offset from there. The enclave reaches at least to the end of the last.
    pub regions: Vec<Region<'static>>,
}

/// The image of `program` with nothing encrypted and no key, marked for a debug enclave.
pub fn for_development(
    program: &Program,
    secrets: &[(&str, &[u8])],
    extras: Extras,
) -> Result<Image<'static>, Error> {
    let tail = extras.lay_out(program, (DEVELOPMENT, &[]), secrets)?;
    let end = tail.last().map_or(0, Region::end);
    let mut regions = program.segments(end.next_power_of_two())?;
    regions.extend(program.heap_and_threads(program.entry()?));
    regions.extend(tail);
    Image::new(regions)
}

impl Extras<'_> {
    /// The pages in clear. The packer's `own` entry is the table's first.
    pub(crate) fn lay_out(
        self,
        program: &Program,
        own: (&[u8], &[u8]),
        secrets: &[(&str, &[u8])],
    ) -> Result<Vec<Region<'static>>, Error> {
        check_secrets(secrets.len(), secrets.iter().map(|(_, value)| value.len() as u64).sum())?;
        let mut entries = vec![own];
        entries.extend(self.entries);
        entries.extend(Some((FILES, self.files)).filter(|_| !self.files.is_empty()));
        entries.extend(secrets.iter().map(|(name, value)| (name.as_bytes(), *value)));
        Ok(tail(program, table::encode(&entries), self.annex))
    }
}

pub(crate) fn tail(
    program: &Program,
    table: Vec<u8>,
    annex: Option<Annex>,
) -> Vec<Region<'static>> {
    let annex = annex.into_iter().flat_map(|annex| annex.regions);
    let annex =
        annex.map(|region| Region { offset: program.end() + ANNEX + region.offset, ..region });
    [Region::filled(program.end(), R, table)].into_iter().chain(annex).collect()
}
