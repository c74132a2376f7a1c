//! What follows a program's threads in its image: the table of secrets, then any annex.

use image::{Error, Image, Program, R, Region};
use sdk::table::{self, DEVELOPMENT, FILES, PLAN};

use crate::check_secrets;

/// What an image holds beside a program and its secrets.
#[derive(Default)]
pub struct Extras<'a> {
    /// From [`crate::Files::encode`].
    pub files: &'a [u8],
    /// If the program is a runtime, what it runs.
    pub annex: Option<Annex>,
}

/// Pages for a runtime, which start at the first page after the table of secrets.
pub struct Annex {
    /// By rising offset from there. The enclave reaches at least to the end of the last.
    pub regions: Vec<Region<'static>>,
    /// Describes them to the runtime.
    pub plan: Vec<u8>,
}

/// The image of `program` with nothing encrypted and no key, marked for a debug enclave.
pub fn for_development(
    program: &Program,
    secrets: &[(&str, &[u8])],
    extras: Extras,
) -> Result<Image<'static>, Error> {
    let (tail, end) = extras.lay_out(program, (DEVELOPMENT, &[]), secrets)?;
    let mut regions = program.segments(end.next_power_of_two())?;
    regions.extend(program.heap_and_threads(program.entry()?));
    regions.extend(tail);
    Image::new(regions)
}

impl Extras<'_> {
    /// The pages in clear, and the offset past them. The packer's `own` entry is the table's first.
    pub(crate) fn lay_out(
        self,
        program: &Program,
        own: (&[u8], &[u8]),
        secrets: &[(&str, &[u8])],
    ) -> Result<(Vec<Region<'static>>, u64), Error> {
        check_secrets(secrets.len(), secrets.iter().map(|(_, value)| value.len() as u64).sum())?;
        let mut entries = vec![own];
        entries.extend(self.annex.as_ref().map(|annex| (PLAN, &annex.plan[..])));
        entries.extend(Some((FILES, self.files)).filter(|_| !self.files.is_empty()));
        entries.extend(secrets.iter().map(|(name, value)| (name.as_bytes(), *value)));

        let mut regions = vec![Region::filled(program.end(), R, table::encode(&entries))];
        let start = regions[0].end();
        let annex = self.annex.into_iter().flat_map(|annex| annex.regions);
        regions.extend(annex.map(|region| Region { offset: start + region.offset, ..region }));
        let end = regions.last().map_or(start, Region::end);
        Ok((regions, end))
    }
}
