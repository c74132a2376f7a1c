//! A position-independent ELF that can relocate itself inside an enclave.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::read::elf::{ElfFile64, Rela, SectionHeader};
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, elf};
use sgx_isa::SecinfoFlags;

use crate::{Error, MAX_MEASURED_SIZE, MAX_SEGMENTS, PAGE, R, Region};

const BAD_TABLES: Error = Error::Damaged("its ELF tables are cut short or contradict each other");

/// A parsed ELF file.
pub struct Elf<'a>(ElfFile64<'a, LittleEndian>);

impl<'a> Elf<'a> {
    /// Parses the headers.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        match ElfFile64::parse(bytes) {
            Ok(file) if file.architecture() == Architecture::X86_64 => Ok(Self(file)),
            Err(_) if bytes.starts_with(b"\x7fELF\x02\x01") => Err(BAD_TABLES),
            _ => Err(Error::NotElf),
        }
    }

    /// The whole file.
    pub fn bytes(&self) -> &'a [u8] {
        self.0.data()
    }

    /// The addresses of the symbol `name`.
    pub fn symbol(&self, name: &str) -> Result<Range<u64>, Error> {
        let mut symbols = self.0.dynamic_symbols().chain(self.0.symbols());
        let symbol = symbols.find(|symbol| symbol.name() == Ok(name) && !symbol.is_undefined());
        let symbol = symbol.ok_or_else(|| unsupported(format!("it has no symbol {name}")))?;
        Ok(symbol.address()..symbol.address().saturating_add(symbol.size()))
    }

    /// The addresses of the section `name`.
    pub fn section(&self, name: &str) -> Result<Range<u64>, Error> {
        let section = self.0.section_by_name(name);
        let section = section.ok_or_else(|| unsupported(format!("it has no section {name}")))?;
        Ok(section.address()..section.address().saturating_add(section.size()))
    }

    pub(crate) fn section_data(&self, name: &str) -> Option<&'a [u8]> {
        self.0.section_by_name(name)?.data().ok()
    }

    /// The offset of the first page past the loadable segments.
    pub fn end(&self) -> Result<u64, Error> {
        if self.0.segments().count() > MAX_SEGMENTS {
            return Err(Error::Limit("the program has more than 15 loadable segments"));
        }
        let ends =
            self.0.segments().map(|segment| segment.address().saturating_add(segment.size()));
        match ends.max() {
            Some(end) if end <= MAX_MEASURED_SIZE => Ok(end.next_multiple_of(PAGE)),
            Some(_) => Err(Error::Limit("the code and data are larger than 2 GiB")),
            None => Err(unsupported("it has no loadable segment")),
        }
    }

    /// The loadable segments as pages at their addresses, with `patches` written over them.
    ///
    /// A segment that ends with the addresses `omit` is cut before them.
    pub fn segments(
        &self,
        patches: &[(u64, &[u8])],
        omit: Option<Range<u64>>,
    ) -> Result<Vec<Region<'static>>, Error> {
        self.end()?;
        let mut regions: Vec<Region> = Vec::new();
        let mut patched = 0;
        for segment in self.0.segments() {
            let (start, end) = (segment.address(), segment.address() + segment.size());
            let base = start - start % PAGE;
            let data = segment.data().map_err(|_| BAD_TABLES)?;
            if regions.last().is_some_and(|last| last.end() > base) {
                return Err(unsupported("two of its segments share a page"));
            }
            let mut bytes = vec![0; (end.next_multiple_of(PAGE) - base) as usize];
            let mut write = |address: u64, data: &[u8]| {
                let fits = address >= start && address.saturating_add(data.len() as u64) <= end;
                if fits {
                    bytes[(address - base) as usize..][..data.len()].copy_from_slice(data);
                }
                fits
            };
            if !write(start, data) {
                return Err(BAD_TABLES);
            }
            patched += patches.iter().filter(|(address, data)| write(*address, data)).count();
            if let Some(omit) = omit.as_ref().filter(|omit| omit.start >= start && omit.end == end)
            {
                bytes.truncate((omit.start - base) as usize);
            }
            let mut flags = R;
            flags.set(SecinfoFlags::W, segment.permissions().writable());
            flags.set(SecinfoFlags::X, segment.permissions().executable());
            if !bytes.is_empty() {
                regions.push(Region::filled(base, flags, bytes));
            }
        }
        if patched == patches.len() { Ok(regions) } else { Err(BAD_TABLES) }
    }

    /// The address and length of the relocation table, once each entry is known to be usable.
    pub fn relocations(&self) -> Result<(u64, u64), Error> {
        let (mut address, mut count) = (0, 0);
        for entry in self.0.elf_dynamic_table().map_err(|_| BAD_TABLES)?.iter() {
            match entry.tag {
                elf::DT_RELA => address = entry.val,
                elf::DT_RELACOUNT => count = entry.val,
                elf::DT_NEEDED => return Err(unsupported("it links a shared library")),
                elf::DT_JMPREL => return Err(unsupported("it has PLT relocations")),
                elf::DT_REL | elf::DT_RELR => {
                    return Err(unsupported("it has relocations without addends"));
                }
                elf::DT_INIT | elf::DT_INIT_ARRAY | elf::DT_FINI | elf::DT_FINI_ARRAY => {
                    return Err(unsupported("it has .init or .fini functions, which never run"));
                }
                _ => {}
            }
        }
        let writable = self.0.segments().filter(|segment| segment.permissions().writable());
        let writable: Vec<(u64, u64)> = writable.map(|s| (s.address(), s.size())).collect();
        let mut found = 0;
        for section in self.0.elf_section_table().iter() {
            let table = section.rela(LittleEndian, self.0.data()).map_err(|_| BAD_TABLES)?;
            for relocation in table.map_or(&[][..], |(relocations, _)| relocations) {
                let at = relocation.r_offset(LittleEndian);
                let kind = relocation.r_type(LittleEndian, false);
                if kind != elf::R_X86_64_RELATIVE || relocation.r_sym(LittleEndian, false) != 0 {
                    let why =
                        format!("the relocation at {at:#x} has the unsupported type {}", kind.0);
                    return Err(unsupported(why));
                }
                let holds = |&(start, size): &(u64, u64)| {
                    at.checked_sub(start).is_some_and(|inner| inner.saturating_add(8) <= size)
                };
                if !writable.iter().any(holds) {
                    return Err(unsupported(format!(
                        "the relocation at {at:#x} is in read-only memory"
                    )));
                }
                found += 1;
            }
            // Any number of sections can name the same table.
            if found > self.0.data().len() as u64 {
                return Err(BAD_TABLES);
            }
        }
        if found == count { Ok((address, count)) } else { Err(BAD_TABLES) }
    }

    /// The instructions in `.text` that fault inside an enclave, by name.
    ///
    /// They may be unreachable, or be data that looks like code.
    pub fn illegal_instructions(&self) -> BTreeSet<&'static str> {
        let code = self.section_data(".text").unwrap_or_default();
        let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        let illegal = instructions.filter_map(|instruction| match instruction.mnemonic() {
            Mnemonic::Cpuid => Some("CPUID"),
            Mnemonic::Syscall => Some("SYSCALL"),
            Mnemonic::Rdtsc | Mnemonic::Rdtscp => Some("RDTSC"),
            Mnemonic::Sgdt | Mnemonic::Sidt | Mnemonic::Sldt | Mnemonic::Str => {
                Some("a read of a descriptor register")
            }
            Mnemonic::INVALID => None,
            // The EVEX prefix. Our enclaves have no state beyond AVX's.
            _ => (code[instruction.ip() as usize] == 0x62).then_some("AVX-512"),
        });
        illegal.collect()
    }
}

pub(crate) fn unsupported(why: impl Into<String>) -> Error {
    Error::Unsupported(why.into())
}
