//! The HTTP endpoint in front of the function enclaves. It authenticates nobody.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_request;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, post};
use axum::{Json, Router};
use disk::Access;
use encryptor::Package;
use failure::{Code, Coded, Kind};
use protocol::function::{Call, MAX_ARGUMENTS, MAX_STREAM, Order};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::functions::{self, Pool};
use crate::stored::{self, Standing};
use crate::{Error, Machine};

/// Requests beyond this many at once are turned away.
const MAX_REQUESTS: usize = 128;
/// Uploads are turned away once the folder has this many files.
const MAX_PACKAGES: usize = 1024;
/// Or once they could fill the disk, which would stop the erasure of keys.
const DISK_RESERVE: u64 = 64 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);

struct Endpoint {
    machine: Arc<Machine>,
    pool: Arc<Pool>,
    /// The daemon re-encrypts what lies here.
    packages: PathBuf,
    requests: Arc<Semaphore>,
    /// Calls wait for one of these, where they hold no thread, and are dropped with their caller.
    calls: Arc<Semaphore>,
}

struct Rejection(StatusCode, Code, String);

pub fn routes(machine: Arc<Machine>, pool: Arc<Pool>) -> Router {
    let packages = machine.enclaves.host.join(launch::Host::PACKAGES);
    let [requests, calls] =
        [MAX_REQUESTS, functions::capacity()].map(|it| Semaphore::new(it).into());
    let endpoint = Endpoint { machine, pool, packages, requests, calls };
    Router::new()
        .route("/v1/functions", post(upload))
        .route("/v1/functions/{id}", delete(remove))
        .route("/v1/functions/{id}/invoke", post(invoke))
        .layer(map_request(refuse_browsers))
        .with_state(Arc::new(endpoint))
}

/// Any web page can make its reader's browser post to loopback.
async fn refuse_browsers(request: Request) -> Result<Request, Rejection> {
    if request.headers().contains_key(ORIGIN) {
        return Err(Rejection(
            StatusCode::FORBIDDEN,
            Code::Refused,
            "requests from web pages are not served".into(),
        ));
    }
    Ok(request)
}

async fn upload(
    State(endpoint): State<Arc<Endpoint>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Rejection> {
    let (permit, package) = endpoint.admit(&headers, body, Package::MAX_FUNCTION as usize).await?;
    blocking(permit, move || {
        let package = functions::received(package.into())?;
        let header = functions::parse(&package)?.0.header;
        let package = package.into_bytes();
        // Of the whole upload, so that nobody can replace another's package with a broken one.
        let id = protocol::Bytes(unlock::hash("bellerophon upload", &[&package])).to_string();
        let path = endpoint.path(&id)?;
        endpoint.machine.check_header(&header, path.exists())?;
        disk::create_dir(&endpoint.packages, Access::Public)?;
        if !path.exists() && !endpoint.has_room() && !endpoint.make_room()? {
            return Err(Rejection(
                StatusCode::INSUFFICIENT_STORAGE,
                Code::Environment,
                "this host holds 1024 packages, or its disk is nearly full; delete some".into(),
            ));
        }
        // One that is already there may since have been re-encrypted.
        disk::write_new(&path, Access::Public, &package)?;
        Ok((StatusCode::CREATED, Json(json!({ "id": id }))).into_response())
    })
    .await
}

async fn remove(
    State(endpoint): State<Arc<Endpoint>>,
    Path(id): Path<String>,
) -> Result<StatusCode, Rejection> {
    std::fs::remove_file(endpoint.path(&id)?).map(|()| StatusCode::NO_CONTENT).map_err(missing)
}

async fn invoke(
    State(endpoint): State<Arc<Endpoint>>,
    Path(id): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Rejection> {
    let path = endpoint.path(&id)?;
    let (permit, body) = endpoint.admit(&headers, body, MAX_STREAM + 2 * MAX_ARGUMENTS).await?;
    let (order, tenant) = order(query, body.into())?;
    let turn = Arc::clone(&endpoint.calls).acquire_owned().await;
    // This handler is dropped when its caller hangs up, and `_here` with it.
    let (caller, _here) = oneshot::channel::<()>();
    blocking(permit, move || {
        let _turn = turn;
        path.metadata().map_err(missing)?;
        let is_plain = matches!(order, Order::Plain(_));
        let package = disk::read(&path, Package::MAX_FUNCTION)?;
        let mut answer = endpoint.pool.invoke(package, order, tenant, || !caller.is_closed())?;
        if is_plain {
            let outcome = launch::function::plain_outcome(&answer)?;
            outcome.fault.map_or(Ok(()), |fault| Err(launch::Error::Function(fault)))?;
            answer = outcome.stdout;
        }
        Ok(([(CONTENT_TYPE, "application/octet-stream")], answer).into_response())
    })
    .await
}

fn order(
    query: Vec<(String, String)>,
    body: Vec<u8>,
) -> Result<(Order, Option<String>), Rejection> {
    let usage = |message: String| Rejection(StatusCode::BAD_REQUEST, Code::Usage, message);
    let (mut call, mut nonce, mut tenant, mut sealed) = (Call::default(), None, None, false);
    for (key, value) in query {
        match key.as_str() {
            "export" => call.export = Some(value),
            "arg" => call.args.push(value),
            "nonce" => nonce = Some(value.into_bytes()),
            "tenant" => tenant = Some(value),
            "sealed" if value == "true" => sealed = true,
            _ => {
                return Err(usage(format!(
                    "the query has {key:?}; it may have export, arg, nonce, tenant and sealed=true"
                )));
            }
        }
    }
    let order = match nonce {
        None if sealed && call.export.is_none() && call.args.is_empty() => Order::Sealed(body),
        _ if sealed => {
            return Err(usage(
                "a sealed call holds its own export and arguments, and needs no nonce".into(),
            ));
        }
        Some(nonce) => Order::ForNonce(Call { stdin: body, ..call }, nonce),
        None => Order::Plain(Call { stdin: body, ..call }),
    };
    Ok((order, tenant))
}

impl Endpoint {
    /// Takes a place among the requests, and reads the body within the limits.
    async fn admit(
        &self,
        headers: &HeaderMap,
        body: Body,
        limit: usize,
    ) -> Result<(OwnedSemaphorePermit, Bytes), Rejection> {
        let too_large = || {
            Rejection(
                StatusCode::PAYLOAD_TOO_LARGE,
                Code::TooLarge,
                format!("the body is larger than {limit} bytes, or broke off"),
            )
        };
        let claimed = headers
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        if claimed.is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        let busy = |_| {
            Rejection(
                StatusCode::TOO_MANY_REQUESTS,
                Code::Busy,
                "this host is busy; try again".into(),
            )
        };
        let permit = Arc::clone(&self.requests).try_acquire_owned().map_err(busy)?;
        let body = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, limit)).await;
        let body = body.map_err(|_| {
            Rejection(StatusCode::REQUEST_TIMEOUT, Code::Usage, "the body took too long".into())
        })?;
        Ok((permit, body.map_err(|_| too_large())?))
    }

    fn has_room(&self) -> bool {
        let uploads = (MAX_REQUESTS - self.requests.available_permits()) as u64;
        let free = rustix::fs::statvfs(&self.packages).map_or(0, |it| it.f_bavail * it.f_frsize);
        free >= DISK_RESERVE + uploads * Package::MAX_FUNCTION
            && self.packages.read_dir().map_or(0, Iterator::count) < MAX_PACKAGES
    }

    /// Removes the uploads that will never open again, and says whether there is room then.
    fn make_room(&self) -> Result<bool, Error> {
        let Machine { enclaves, upkeep, .. } = &*self.machine;
        let is_an_upload = |path: &PathBuf| {
            let id = path.file_stem().unwrap_or_default().to_string_lossy();
            self.path(&id).is_ok_and(|upload| upload == *path)
        };
        for it in stored::list(&enclaves.host, upkeep.seen().keys.as_ref(), upkeep.time.now())? {
            if matches!(it.standing, Standing::Expired | Standing::Lost) && is_an_upload(&it.path) {
                let _ = std::fs::remove_file(it.path);
            }
        }
        Ok(self.has_room())
    }

    /// The name is built from the parsed id, so no text of the caller's reaches a path.
    fn path(&self, id: &str) -> Result<PathBuf, Rejection> {
        let id: [u8; 32] =
            hex::FromHex::from_hex(id).map_err(|_| missing(ErrorKind::NotFound.into()))?;
        Ok(self.packages.join(format!("{}.pkg", protocol::Bytes(id))))
    }
}

/// Work that has started keeps its place even if the caller hangs up.
async fn blocking(
    permit: OwnedSemaphorePermit,
    work: impl FnOnce() -> Result<Response, Rejection> + Send + 'static,
) -> Result<Response, Rejection> {
    let done = tokio::task::spawn_blocking(move || (work(), permit)).await;
    done.map_err(|error| Error::System(error.into()))?.0
}

fn missing(error: io::Error) -> Rejection {
    match error.kind() {
        ErrorKind::NotFound => Rejection(
            StatusCode::NOT_FOUND,
            Code::BadPath,
            "no function has that id; upload it".into(),
        ),
        _ => Error::System(error).into(),
    }
}

impl<E: Into<Error>> From<E> for Rejection {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.code().kind() {
            Kind::Program => StatusCode::UNPROCESSABLE_ENTITY,
            Kind::Usage => StatusCode::BAD_REQUEST,
            Kind::Refused => StatusCode::FORBIDDEN,
            Kind::Environment => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.code(), error.to_string())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        (status, Json(json!({ "error": message, "code": code.name() }))).into_response()
    }
}
