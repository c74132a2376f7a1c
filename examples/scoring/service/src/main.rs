//! Scores rows with the model in a volume, over HTTPS or by sealed request, and counts the answers.

use std::error::Error;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use bellerophon_sdk::https::Server;
use bellerophon_sdk::{Request, Volume};
use model::Model;

type Answer<T> = Result<T, (StatusCode, String)>;

struct Service {
    model: Model,
    state: Mutex<bellerophon_sdk::State>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("name the address to listen on")?;
    let model = Model::parse(str::from_utf8(&Volume::open("/model")?.read("weights.csv")?)?)?;
    let service = Service { model, state: bellerophon_sdk::State::open("/state")?.into() };
    let router = Router::new()
        .route("/score", post(score))
        .route("/sealed", post(sealed))
        .route("/count", get(count))
        .with_state(Arc::new(service));
    let secret =
        |name| bellerophon_sdk::secret(name).ok_or(format!("pack it with --secret {name}=FILE"));
    let server = Server::new(secret("certificate")?.expose(), secret("key")?.expose())?;
    Ok(server.serve(&address, router)?)
}

async fn score(State(service): State<Arc<Service>>, table: String) -> Answer<String> {
    let scores =
        service.model.score(&table).map_err(|why| (StatusCode::BAD_REQUEST, why.into()))?;
    service.add_one().map_err(failed).map(|()| scores)
}

/// Whoever carries this sees neither the rows nor the answer, nor even whether the rows were good.
async fn sealed(State(service): State<Arc<Service>>, body: Bytes) -> Answer<Vec<u8>> {
    let refused = |why: io::Error| (StatusCode::BAD_REQUEST, why.to_string());
    let (mut request, mut table) = (Request::open(&body[..]).map_err(refused)?, Vec::new());
    request.read_to_end(&mut table).map_err(refused)?;
    let answer = service.model.score(&String::from_utf8_lossy(&table)).unwrap_or_else(String::from);
    service.add_one().map_err(failed)?;
    let mut reply = request.reply(Vec::new()).map_err(failed)?;
    reply.write_all(answer.as_bytes()).and_then(|()| reply.finish()).map_err(failed)
}

async fn count(State(service): State<Arc<Service>>) -> Answer<String> {
    Ok(format!("{}\n", answered(&service.state.lock().unwrap()).map_err(failed)?))
}

impl Service {
    /// No answer leaves before it is counted.
    fn add_one(&self) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        let count = answered(&state)? + 1;
        state.write("answered", count.to_le_bytes())?;
        state.commit()
    }
}

fn answered(state: &bellerophon_sdk::State) -> io::Result<u64> {
    Ok(state
        .read("answered")?
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |it| u64::from_le_bytes(*it)))
}

fn failed(why: io::Error) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
}
