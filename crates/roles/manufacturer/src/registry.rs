//! The registry of CPUs and firmware levels, in SQLite or PostgreSQL.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use fuses::RootKey;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use protocol::enclave::Description;
use protocol::{CpuId, Firmware, Svn, aead, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyPool, SqlSafeStr, query, query_as};
use tpm::EndorsementKey;

use crate::credential::Known;
use crate::{Credential, Enrolled, Error, Keys, Result};

const MIGRATIONS: [(i64, &str, &str); 1] =
    [(1, "registry", include_str!("../migrations/1_registry.sql"))];
const CONNECTIONS: u32 = 8;
/// How long the database has for one of the server's questions.
const QUERY_TIME: Duration = Duration::from_secs(3);

/// A connection to the registry. Nothing is cached, so a change counts from the next request.
pub struct Registry(AnyPool);

/// Whether enrolment may give a CPU another TPM. The old one could keep a frozen copy of the keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TpmChange {
    /// It may not.
    Refuse,
    /// The old TPM is known to be gone.
    Allow,
}

/// What the registry has on an enrolled CPU, for one firmware.
#[non_exhaustive]
pub struct CpuRecord {
    /// What its proof is checked against.
    pub credential: Credential,
    /// The TPM that it was enrolled with.
    pub endorsement_key: EndorsementKey,
    /// Whether it is to get no more keys.
    pub revoked: bool,
    /// The firmware's level, and whether that is retired.
    pub level: Option<(Firmware, bool)>,
}

impl Registry {
    /// `database` is a PostgreSQL URL, or a path from `dir`.
    pub(crate) async fn connect(database: &str, dir: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let is_file = !database.contains("://");
        let url = match database.split_once("://") {
            Some(("postgres" | "postgresql", _)) => database.to_owned(),
            Some(_) => return Err(Error::UnsupportedDatabase),
            None => {
                let path = dir.join(database);
                format!(
                    "sqlite:{}?mode=rwc",
                    percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
                )
            }
        };
        let pool = AnyPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(QUERY_TIME);
        let pool = pool.connect(&url).await.map_err(failed)?;
        if is_file {
            // So that a long import does not stop the server from reading.
            query("PRAGMA journal_mode = WAL").execute(&pool).await.map_err(failed)?;
        }
        let migration = |(version, name, sql): (i64, &'static str, &'static str)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        Migrator::with_migrations(MIGRATIONS.map(migration).into())
            .run(&pool)
            .await
            .map_err(failed)?;
        Ok(Self(pool))
    }

    /// Records the root key of a CPU that this manufacturer made.
    pub async fn record_root_key(&self, keys: &Keys, cpu: CpuId, root: &RootKey) -> Result<()> {
        let sql = "INSERT INTO cpus (cpu, root_key) VALUES ($1, $2) \
                   ON CONFLICT (cpu) DO UPDATE SET root_key = excluded.root_key";
        let insert = query(sql).bind(cpu.to_string()).bind(seal(keys, &("root key", cpu), root)?);
        insert.execute(&self.0).await.map(drop).map_err(failed)
    }

    /// Enrols every machine, or none, and counts them.
    pub async fn enrol<E: From<Error>>(
        &self,
        keys: &Keys,
        machines: impl Iterator<Item = Result<Enrolled, E>>,
        change: TpmChange,
    ) -> Result<u64, E> {
        const PIN: &str = "INSERT INTO cpus (cpu, endorsement_key) VALUES ($1, $2) \
            ON CONFLICT (cpu) DO UPDATE SET endorsement_key = $2 \
            WHERE cpus.endorsement_key IS NULL OR cpus.endorsement_key = $2 OR $3 = 1";
        const VERIFIER: &str = "INSERT INTO verifiers (cpu, cpusvn, isvsvn, verifier) VALUES ($1, $2, $3, $4) \
            ON CONFLICT (cpu, cpusvn, isvsvn) DO UPDATE SET verifier = $4";
        let mut transaction = self.0.begin().await.map_err(failed)?;
        let mut count = 0;
        for enrolled in machines {
            let Enrolled { machine, endorsement_key, verifier } = enrolled?;
            let Description { cpu, svn } = machine;
            let pin =
                query(PIN).bind(cpu.to_string()).bind(hex::encode(endorsement_key.to_bytes()));
            let pinned =
                pin.bind(i64::from(change == TpmChange::Allow)).execute(&mut *transaction).await;
            if pinned.map_err(failed)?.rows_affected() == 0 {
                return Err(Error::OtherTpm(cpu).into());
            }
            let insert = query(VERIFIER)
                .bind(cpu.to_string())
                .bind(svn.cpu.to_string())
                .bind(i64::from(svn.enclave));
            let insert = insert.bind(seal(keys, &("verifier", machine), &verifier)?);
            insert.execute(&mut *transaction).await.map_err(failed)?;
            count += 1;
        }
        transaction.commit().await.map_err(failed)?;
        Ok(count)
    }

    /// Issues no more keys to `cpu`.
    pub async fn revoke(&self, cpu: CpuId) -> Result<()> {
        let update = query("UPDATE cpus SET revoked = 1 WHERE cpu = $1").bind(cpu.to_string());
        match update.execute(&self.0).await.map_err(failed)?.rows_affected() {
            0 => Err(Error::UnknownCpu(cpu)),
            _ => Ok(()),
        }
    }

    /// Gives `svn` its level. Changing one can give broken firmware a sound one's keys, so it takes `reassign`.
    pub async fn set_level(&self, svn: Svn, level: Firmware, reassign: bool) -> Result<()> {
        let sql = "INSERT INTO firmware (cpusvn, isvsvn, level) VALUES ($1, $2, $3) \
                   ON CONFLICT (cpusvn, isvsvn) DO UPDATE SET level = $3 WHERE firmware.level = $3 OR $4 = 1";
        let insert = query(sql)
            .bind(svn.cpu.to_string())
            .bind(i64::from(svn.enclave))
            .bind(i64::from(level.0));
        match insert
            .bind(i64::from(reassign))
            .execute(&self.0)
            .await
            .map_err(failed)?
            .rows_affected()
        {
            0 => Err(Error::LevelTaken),
            _ => Ok(()),
        }
    }

    /// Issues no more keys for `level`.
    pub async fn retire(&self, level: Firmware) -> Result<()> {
        let insert = query("INSERT INTO retired_levels (level) VALUES ($1) ON CONFLICT DO NOTHING");
        insert.bind(i64::from(level.0)).execute(&self.0).await.map(drop).map_err(failed)
    }

    /// Checks that the database answers in time.
    pub async fn ping(&self) -> Result<()> {
        in_time(query("SELECT level FROM retired_levels LIMIT 1").execute(&self.0)).await.map(drop)
    }

    /// All that one request needs, in one query. A root key is preferred: no file can forge it.
    pub async fn cpu(&self, keys: &Keys, machine: Description) -> Result<Option<CpuRecord>> {
        const FIND: &str = "SELECT c.root_key, v.verifier, c.endorsement_key, c.revoked, f.level, r.level FROM cpus c \
            LEFT JOIN verifiers v ON v.cpu = c.cpu AND v.cpusvn = $2 AND v.isvsvn = $3 \
            LEFT JOIN firmware f ON f.cpusvn = $2 AND f.isvsvn = $3 \
            LEFT JOIN retired_levels r ON r.level = f.level \
            WHERE c.cpu = $1 AND c.endorsement_key IS NOT NULL AND (c.root_key IS NOT NULL OR v.verifier IS NOT NULL)";
        type Row = (Option<String>, Option<String>, String, i64, Option<i64>, Option<i64>);
        let Description { cpu, svn } = machine;
        let find = query_as(FIND)
            .bind(cpu.to_string())
            .bind(svn.cpu.to_string())
            .bind(i64::from(svn.enclave));
        let Some(row) = in_time(find.fetch_optional(&self.0)).await? else { return Ok(None) };
        let parse = |(root, verifier, endorsement_key, revoked, level, retired): Row| {
            Some(CpuRecord {
                credential: Credential(match root {
                    Some(root) => Known::RootKey(open(keys, &("root key", cpu), &root)?),
                    None => Known::Verifier(open(keys, &("verifier", machine), &verifier?)?),
                }),
                endorsement_key: EndorsementKey::from_bytes(&hex::decode(endorsement_key).ok()?)
                    .ok()?,
                revoked: revoked != 0,
                level: level
                    .and_then(|level| Some((Firmware(level.try_into().ok()?), retired.is_some()))),
            })
        };
        let parsed = parse(row);
        if parsed.is_none() {
            tracing::error!(%cpu, "this CPU's row is damaged, or is another manufacturer's");
        }
        Ok(parsed)
    }
}

/// The context names the row, so a secret that is copied to another does not open there.
fn seal(keys: &Keys, context: &impl Serialize, secret: &impl Serialize) -> Result<String> {
    let sealed = aead::seal(&keys.registry, &wire::encode(context), secret);
    sealed.map(hex::encode).map_err(|_| Error::NoRandomness)
}

fn open<T: DeserializeOwned>(keys: &Keys, context: &impl Serialize, sealed: &str) -> Option<T> {
    aead::open(&keys.registry, &wire::encode(context), &hex::decode(sealed).ok()?)
}

async fn in_time<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    tokio::time::timeout(QUERY_TIME, query)
        .await
        .map_err(|_| failed("it does not answer"))?
        .map_err(failed)
}

fn failed(error: impl Display) -> Error {
    Error::Database(error.to_string())
}

#[cfg(test)]
mod tests;
