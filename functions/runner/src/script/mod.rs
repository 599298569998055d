//! Calls a JavaScript module, which runs in an interpreter process.

mod confinement;
mod interpreter;
mod pool;
mod protocol;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

pub use interpreter::run_as_interpreter;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json, value::RawValue};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until, timeout},
};
use wakeline_runtime::{Error, Result};

use self::{
    pool::Interpreter,
    protocol::{ReadResult, Reply, Request, Source, Thrown},
};
use crate::{
    Spec,
    code::Input,
    decision::{Answer, Reads},
    meta::{Meta, hint, invalid},
};

/// After passing a limit, a script waits so many times as long as it ran. That leaves the interpreters to the others.
const PAUSE_FACTOR: u32 = 4;
const LONGEST_CALL: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Script {
    file: String,
    source: String,
    /// The first two lines of each call.
    preamble: String,
    /// Held during a call, so that a script takes one interpreter at most. It holds the earliest time of the next.
    turn: Mutex<Instant>,
}

#[derive(Deserialize)]
struct Exports {
    #[serde(default)]
    meta: Value,
    defaults: Option<Map<String, Value>>,
    /// With the defaults.
    params: Map<String, Value>,
    reconcile: bool,
    handle: bool,
}

impl Script {
    pub fn new(file: &str, source: String) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let instance = NEXT.fetch_add(1, Ordering::Relaxed);
        let preamble = format!("{instance}\n{}\n", json!(Source { file: file.to_owned(), text: source.clone() }));
        Self { file: file.to_owned(), source, preamble, turn: Mutex::new(Instant::now()) }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub async fn describe(&self, spec: &Spec) -> Result<(Meta, Map<String, Value>)> {
        let params = &spec.params;
        let exports: Exports =
            self.run(Request { call: "describe", input: &Value::Null, params, now: 0 }, None).await?;
        let known = || exports.defaults.iter().flat_map(Map::keys).map(String::as_str);
        if let Some(unknown) =
            params.keys().find(|key| exports.defaults.is_some() && known().all(|known| known != *key))
        {
            return Err(Error::Refusal(format!(
                "{} has no parameter `{unknown}`. {}",
                self.file,
                hint(unknown, known())
            )));
        }
        let meta = Meta::parse(exports.meta, spec)?;
        for (key, is_given, export, is_exported) in [
            ("watch", !meta.watch.is_empty(), "reconcile", exports.reconcile),
            ("subjects", !meta.subjects.is_empty(), "handle", exports.handle),
        ] {
            match (is_given, is_exported) {
                (true, false) => {
                    return Err(invalid(key, format!("nothing gets these: add `export function {export}`")));
                }
                (false, true) => {
                    return Err(invalid(key, format!("it is missing, so `{export}` would never be called")));
                }
                _ => {}
            }
        }
        Ok((meta, exports.params))
    }

    pub async fn call(&self, input: Input<'_>, params: &Map<String, Value>, reads: &mut Reads<'_>) -> Result<Answer> {
        let (call, input) = match input {
            Input::Reconcile(object) => ("reconcile", object),
            Input::Handle(event) => ("handle", event),
        };
        let now = reads.view.now().as_millisecond();
        self.run(Request { call, input, params, now }, Some(reads)).await
    }

    async fn run<T: DeserializeOwned>(&self, request: Request<'_>, reads: Option<&mut Reads<'_>>) -> Result<T> {
        let mut turn = self.turn.lock().await;
        if *turn > Instant::now() {
            sleep_until(*turn).await;
        }
        let mut interpreter = Interpreter::take().await?;
        let started = Instant::now();
        let ended = timeout(LONGEST_CALL, self.converse(&mut interpreter, &request, reads)).await;
        let too_long = || format!("{} and its reads took over {} s: read less", self.file, LONGEST_CALL.as_secs());
        let ended = ended.unwrap_or_else(|_| Err(Error::Failure(too_long())));
        if matches!(&ended, Ok((Ok(_) | Err(Thrown { is_over_limit: false, .. }), _))) {
            interpreter.put_back();
        } else {
            *turn = Instant::now() + (started.elapsed() * PAUSE_FACTOR).max(SHORTEST_PAUSE);
        }
        let mistake = |place: &str, message: &dyn std::fmt::Display| Error::Refusal(format!("{place}: {message}"));
        match ended? {
            (_, Some(error @ (Error::Outage(_) | Error::Failure(_)))) => Err(error),
            (Err(thrown), Some(refused)) => Err(mistake(&thrown.place, &refused)),
            (Err(thrown), None) => Err(mistake(&thrown.place, &thrown.message)),
            // A script that has caught the error has still decided on less than it asked for.
            (Ok(_), Some(refused)) => Err(mistake(&self.file, &refused)),
            (Ok(answer), None) => serde_json::from_str(answer.get()).map_err(|error| mistake(&self.file, &error)),
        }
    }

    /// Gives the script's result, and the error of a read if one failed.
    async fn converse(
        &self,
        interpreter: &mut Interpreter,
        request: &Request<'_>,
        mut reads: Option<&mut Reads<'_>>,
    ) -> Result<(Result<Box<RawValue>, Thrown>, Option<Error>)> {
        let mut reply = interpreter.ask(&self.preamble, request).await?;
        let mut failed: Option<Error> = None;
        loop {
            let request = match reply {
                Reply::Done { result, logs } => {
                    reads.into_iter().for_each(|reads| reads.logs.extend(logs.iter().cloned()));
                    return Ok((result, failed));
                }
                Reply::Read(request) => request,
            };
            if let Some(error) = failed {
                return Err(error);
            }
            let found = match (serde_json::from_str(request.get()), &mut reads) {
                (Ok(request), Some(reads)) => reads.answer(request).await,
                (Err(error), _) => Err(Error::Refusal(format!("a read has a wrong argument: {error}"))),
                (_, None) => Err(Error::Refusal("it reads outside `reconcile` and `handle`".to_owned())),
            };
            let found =
                found.and_then(|text| RawValue::from_string(text).map_err(|error| Error::Failure(error.to_string())));
            let result: ReadResult = found.map_err(|error| failed.insert(error).to_string());
            reply = interpreter.ask("", &result).await?;
        }
    }
}
