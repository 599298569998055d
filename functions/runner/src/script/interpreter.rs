//! The interpreter process: it runs each call that comes on standard input in QuickJS, within the limits.

use std::{
    cell::{Cell, RefCell},
    io::{self, Write},
    process::ExitCode,
    rc::Rc,
    time::Duration,
};

use hashlink::LruCache;
use rquickjs::{CatchResultExt, CaughtError, Coerced, Context, Ctx, Function, Module, Object, Promise, Runtime};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use serde_json::value::RawValue;
use wakeline_schemas::escaping::shortened;

use super::{
    confinement::confine,
    protocol::{ARGUMENT, Reply, Source, Thrown},
};
use crate::decision::LONGEST_ANSWER;

const PRELUDE: &str = include_str!("prelude.js");
const TIME: Duration = Duration::from_secs(1);
const MEMORY: usize = 48 << 20;
const STACK: usize = 512 << 10;
const MOST_LOG_LINES: usize = 20;
/// Loading a module costs more than most calls, so the latest stay loaded unless they have grown.
const KEPT_MODULES: usize = 16;
const LARGEST_KEPT: i64 = 1 << 20;
/// Where a context keeps the function that makes a call.
const ENTRY: &str = "wakeline entry";
/// The engine tells this error from others only by its text.
const OUT_OF_MEMORY: &str = "InternalError: out of memory";

/// Call this first in `main`. If the process was started as an interpreter, it does that job and gives the exit code.
pub fn run_as_interpreter() -> Option<ExitCode> {
    let is_asked = std::env::args_os().skip(1).eq([ARGUMENT]);
    is_asked.then(|| if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve() -> anyhow::Result<()> {
    confine()?;
    let mut instances = LruCache::new(KEPT_MODULES);
    loop {
        let number: u64 = read_line()?.parse()?;
        let source = read_line()?;
        let instance = match instances.remove(&number) {
            Some(loaded) => loaded,
            None => Instance::new(serde_json::from_str(&source)?)?,
        };
        let result = instance.call(&read_line()?);
        let logs = instance.logs.take();
        let is_kept = result.is_ok();
        write_line(&Reply::Done { result, logs })?;
        if is_kept && instance.runtime.memory_usage().malloc_size < LARGEST_KEPT {
            instances.insert(number, instance);
        }
    }
}

fn read_line() -> io::Result<String> {
    io::stdin().lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

fn write_line(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// Not the wall clock, so that neither a read nor a busy machine counts against a script.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

struct Instance {
    source: Source,
    context: Context,
    runtime: Runtime,
    deadline: Rc<Cell<Duration>>,
    logs: Rc<RefCell<Vec<String>>>,
}

impl Instance {
    fn new(source: Source) -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        let context = Context::full(&runtime)?;
        runtime.set_memory_limit(MEMORY);
        runtime.set_max_stack_size(STACK);
        let deadline = Rc::new(Cell::new(Duration::ZERO));
        let checked = deadline.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || cpu_time() > checked.get())));
        Ok(Self { source, context, runtime, deadline, logs: Rc::default() })
    }

    fn call(&self, request: &str) -> Result<Box<RawValue>, Thrown> {
        self.deadline.set(cpu_time() + TIME);
        let answer =
            self.context.with(|ctx| self.enter(&ctx, request).catch(&ctx).map_err(|error| self.explain(error)));
        let failed = |message: String| Thrown { place: self.source.file.clone(), message, is_over_limit: false };
        match answer? {
            text if text.len() > LONGEST_ANSWER => Err(failed(format!(
                "its plan is over the limit of {} MiB: plan less for one object",
                LONGEST_ANSWER >> 20
            ))),
            text => RawValue::from_string(text).map_err(|error| failed(error.to_string())),
        }
    }

    fn enter<'js>(&self, ctx: &Ctx<'js>, request: &str) -> rquickjs::Result<String> {
        if !ctx.globals().contains_key(ENTRY)? {
            let ask = |request: String| {
                let request = RawValue::from_string(request).map_err(io::Error::other)?;
                rquickjs::Result::Ok(write_line(&Reply::Read(request)).and_then(|()| read_line())?)
            };
            let logs = self.logs.clone();
            let log = move |line: Coerced<String>| {
                let mut logs = logs.borrow_mut();
                if logs.len() < MOST_LOG_LINES {
                    logs.push(shortened(&line, 1000).into_owned());
                }
            };
            let (prelude, evaluated) = Module::declare(ctx.clone(), "<prelude>", PRELUDE)?.eval()?;
            evaluated.finish::<()>()?;
            let natives =
                (Function::new(ctx.clone(), ask)?, Function::new(ctx.clone(), log)?, self.source.file.as_str());
            let bind: Function = prelude.get::<_, Function>("install")?.call(natives)?;
            let (module, evaluated) =
                Module::declare(ctx.clone(), self.source.file.as_str(), self.source.text.as_str())?.eval()?;
            evaluated.finish::<()>()?;
            ctx.globals().set(ENTRY, bind.call::<(Object,), Function>((module.namespace()?,))?)?;
        }
        ctx.globals().get::<_, Function>(ENTRY)?.call::<_, Promise>((request,))?.finish()
    }

    fn explain(&self, error: CaughtError<'_>) -> Thrown {
        let file = &self.source.file;
        let is_late = cpu_time() > self.deadline.get();
        let (message, stack) = match error {
            CaughtError::Exception(exception) => {
                let name: String = exception.get("name").unwrap_or_else(|_| "Error".to_owned());
                (format!("{name}: {}", exception.message().unwrap_or_default()), exception.stack())
            }
            // With no memory left, the engine cannot make an error to throw.
            CaughtError::Value(value) if value.is_null() || value.type_of() == rquickjs::Type::Uninitialized => {
                (OUT_OF_MEMORY.to_owned(), None)
            }
            CaughtError::Value(value) => {
                (value.get::<Coerced<String>>().map_or_else(|_| "it threw a value".to_owned(), |text| text.0), None)
            }
            CaughtError::Error(rquickjs::Error::WouldBlock) => {
                ("it awaits a promise that nothing settles".to_owned(), None)
            }
            CaughtError::Error(other) => (other.to_string(), None),
        };
        let line = stack.iter().flat_map(|stack| stack.split(&format!("{file}:")).nth(1).map(str::to_owned)).next();
        let line = line.map(|rest| rest.chars().take_while(char::is_ascii_digit).collect::<String>());
        let place = line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"));
        let limit = if is_late {
            Some(format!("it computed for over {} s: look for an endless loop", TIME.as_secs()))
        } else {
            (message == OUT_OF_MEMORY)
                .then(|| format!("it needs over {} MiB of memory: read and keep less", MEMORY >> 20))
        };
        let is_over_limit = limit.is_some();
        let hint =
            if message.contains("could not load module") { ". A script is one file, and imports nothing" } else { "" };
        Thrown {
            place,
            is_over_limit,
            message: limit.unwrap_or_else(|| format!("{}{hint}", shortened(&message, 1000))),
        }
    }
}
