//! A packed program that reads a volume in order, against AES-GCM over a file outside an enclave.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use anyhow::{Result, anyhow, ensure};
use sealed::volume::CHUNK;

use crate::cloud::{ANSWER, Cloud, Cost, HOST, RECIPIENT};
use crate::harness::{Table, verdict, wall};

const GIB: usize = 1 << 30;
const TAG: usize = 16;
const MOST_MIB: f64 = 128.0;

pub fn rows(cloud: &Cloud, table: &mut Table) -> Result<()> {
    cloud.bellerophon("app new -o app.key --public app.toml")?;
    cloud.pack_with("service", "--app app.key")?;
    let peaks = [pack(cloud, 4 * GIB)?, read(cloud, 4 * GIB)?].map(|cost| cost.peak_mib);

    pack(cloud, GIB)?;
    let (cipher, path) = (Aes256Gcm::new(&[1; 32].into()), cloud.join("baseline"));
    encrypt(&cipher, &path)?;
    let mut ours = || Ok(read(cloud, GIB)?.time);
    table.compare("volume-read", 2.0, 7, [&mut ours, &mut || wall(|| decrypt(&cipher, &path))])?;
    let ([packing, reading], met) = (peaks, verdict(peaks.iter().all(|peak| *peak < MOST_MIB)));
    println!(
        "A volume of 4 GiB packs in {packing:.0} MiB and reads in {reading:.0} MiB, of {MOST_MIB}: {met}"
    );
    Ok([path, cloud.join("data.vol")].iter().try_for_each(fs::remove_file)?)
}

fn pack(cloud: &Cloud, size: usize) -> Result<Cost> {
    fs::create_dir(cloud.join("data"))?;
    let (mut file, block) = (File::create(cloud.join("data/large"))?, vec![ANSWER; 1 << 20]);
    (0..size >> 20).try_for_each(|_| file.write_all(&block))?;
    let cost =
        cloud.bellerophon(&format!("volume pack data --app app.key {RECIPIENT} -o data.vol"));
    fs::remove_dir_all(cloud.join("data"))?;
    cost
}

fn read(cloud: &Cloud, size: usize) -> Result<Cost> {
    let cost =
        cloud.bellerophon(&format!("run service.pkg --host {HOST} --volume data.vol::/data"))?;
    ensure!(cost.printed.ends_with(&format!("{size} {ANSWER}\n")), "it printed {}", cost.printed);
    Ok(cost)
}

fn encrypt(cipher: &Aes256Gcm, path: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for number in 0..GIB / CHUNK {
        let mut chunk = [ANSWER; CHUNK];
        let tag =
            cipher.encrypt_inout_detached(&nonce(number).into(), &[], (&mut chunk[..]).into());
        out.write_all(&chunk)?;
        out.write_all(&tag.map_err(|_| anyhow!("it does not encrypt"))?)?;
    }
    Ok(out.into_inner()?.sync_all()?)
}

/// In a volume's chunks, as many at a time as the program fetches.
fn decrypt(cipher: &Aes256Gcm, path: &Path) -> Result<()> {
    const AT_ONCE: usize = 32;
    let (mut file, mut buffer) = (File::open(path)?, vec![0; AT_ONCE * (CHUNK + TAG)]);
    for first in (0..GIB / CHUNK).step_by(AT_ONCE) {
        file.read_exact(&mut buffer)?;
        for (number, chunk) in (first..).zip(buffer.chunks_mut(CHUNK + TAG)) {
            let (body, tag) = chunk.split_last_chunk_mut::<TAG>().expect("it is whole");
            let opened = cipher.decrypt_inout_detached(
                &nonce(number).into(),
                &[],
                body.into(),
                (&*tag).into(),
            );
            ensure!(opened.is_ok(), "the baseline does not decrypt");
        }
    }
    Ok(())
}

fn nonce(number: usize) -> [u8; 12] {
    *(number as u128).to_le_bytes().first_chunk().expect("it has sixteen bytes")
}
