//! What the `database` setting names. No message quotes it, since it may hold a password.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyConnectOptions;

use crate::{Error, Result, Settings};

/// The parameters of a URL that sqlx reads, besides `options[NAME]`.
const PARAMETERS: &str = "application_name dbname host hostaddr options password port ssl-ca \
    ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
    statement-cache-capacity user";

/// Makes the SQLite file that `setting` names, if it names one. Later, a missing file is a mistake.
pub fn create_file(setting: &str, dir: &Path) -> Result<()> {
    let Some(path) = file(setting, dir)?.filter(|path| !path.exists()) else { return Ok(()) };
    File::create_new(path).map(drop).map_err(|cause| {
        Error::BadSettings(format!("cannot make the file that `database` names: {cause}"))
    })
}

pub fn parse(setting: &str, dir: &Path) -> Result<AnyConnectOptions> {
    let Some(path) = file(setting, dir)? else {
        return postgres(setting, |name| env::var(name).ok());
    };
    if !path.exists() && setting != Settings::default().database {
        return Err(Error::NoDatabaseFile);
    }
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    format!("sqlite:{path}?mode=rwc").parse().map_err(|_| Error::UnsupportedDatabase)
}

fn file(setting: &str, dir: &Path) -> Result<Option<PathBuf>> {
    match setting.split_once(':') {
        Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => Ok(None),
        Some(("postgres" | "postgresql", _)) => Err(Error::UnsupportedDatabase),
        _ if setting.contains("://") || setting.contains("password=") => {
            Err(Error::UnsupportedDatabase)
        }
        _ => Ok(Some(dir.join(setting))),
    }
}

fn postgres(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<AnyConnectOptions> {
    let mut options: AnyConnectOptions = url.parse().map_err(|_| Error::BadDatabaseUrl)?;
    let url = &mut options.database_url;
    let pairs: Vec<(String, String)> = url.query_pairs().into_owned().collect();
    // An unescaped / ? or # leaves a part of the password where the database would quote it.
    let after_the_host = [url.path(), url.fragment().unwrap_or_default()];
    if after_the_host.into_iter().chain(pairs.iter().map(|it| &*it.0)).any(|it| it.contains('@')) {
        return Err(Error::BadDatabaseUrl);
    }
    let is_read =
        |key: &str| key.starts_with("options[") || PARAMETERS.split(' ').any(|it| it == key);
    if !pairs.iter().all(|(key, _)| is_read(key)) {
        tracing::warn!("the database's URL has a parameter that is unknown, and is ignored");
    }

    // As in libpq, `require` checks the server's certificate whenever there is a root to check by.
    let given = |keys: &[&str], name: &str| {
        let last = pairs.iter().rfind(|(key, _)| keys.contains(&key.as_str()));
        last.map(|(_, value)| value.clone()).or_else(|| variable(name))
    };
    let usual = variable("HOME").map(|home| home + "/.postgresql/root.crt");
    let root = given(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT")
        .or(usual.filter(|path| Path::new(path).exists()));
    let mode = given(&["sslmode", "ssl-mode"], "PGSSLMODE");
    if let Some(root) = root
        && mode.is_some_and(|mode| mode.eq_ignore_ascii_case("require"))
    {
        url.query_pairs_mut().append_pair("sslmode", "verify-ca").append_pair("sslrootcert", &root);
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use sqlx::ConnectOptions;
    use sqlx::postgres::PgConnectOptions;

    use super::*;

    #[test]
    fn require_checks_the_certificate_if_there_is_a_root() {
        let mode = |query: &str, set: &str| {
            let variable = |name: &str| (name == set).then(|| "root.pem".to_owned());
            let url =
                postgres(&format!("postgres://a@b/c?{query}"), variable).unwrap().database_url;
            format!("{:?}", PgConnectOptions::from_url(&url).unwrap().get_ssl_mode())
        };
        assert_eq!(mode("sslmode=require", ""), "Require");
        assert_eq!(mode("sslmode=require&sslrootcert=root.pem", ""), "VerifyCa");
        assert_eq!(mode("sslmode=require", "PGSSLROOTCERT"), "VerifyCa");
        assert_eq!(mode("sslmode=verify-full&sslrootcert=root.pem", ""), "VerifyFull");
    }

    #[test]
    fn what_would_misplace_a_password_is_refused() {
        let parse = |setting| parse(setting, Path::new(""));
        for url in ["postgres://a:1/pw@b/c", "postgres://a:?pw@b", "postgres://a:#pw@b"] {
            assert!(matches!(parse(url), Err(Error::BadDatabaseUrl)), "{url}");
        }
        for other in ["postgres:/a:pw@b", "host=b password=pw", "mysql://a:pw@b"] {
            assert!(matches!(parse(other), Err(Error::UnsupportedDatabase)), "{other}");
        }
    }
}
