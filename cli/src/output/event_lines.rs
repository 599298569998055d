//! Prints a stream of events, for `events` and `tail`. For a person, it folds rollouts.

use std::io::{self, BufWriter, Stdout, Write};

use jiff::Timestamp;
use wakeline_history::{
    Actor, EventFilter, describe,
    rollouts::{Folded, Rollouts},
};
use wakeline_schemas::{Data, Event, Target, escaping::printable};

use super::{Names, Output};

const CSV_HEADER: [&str; 12] =
    ["sequence", "time", "source", "cluster", "action", "kind", "namespace", "name", "user", "match", "detail", "id"];
pub const FOLDED: &str = "↳ rollout";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// With a header, the date and the user.
    Table,
    Lines,
}

#[derive(clap::Args)]
pub struct FoldFlags {
    /// A line for every event. Otherwise a rollout's ReplicaSets, Pods and status changes share one
    #[arg(long)]
    all: bool,
}

impl FoldFlags {
    /// `None` where nothing is folded.
    pub fn rollouts(&self, output: Output) -> Option<Rollouts> {
        (output.is_text() && !self.all).then(Rollouts::default)
    }
}

pub struct EventLines {
    out: BufWriter<Stdout>,
    output: Output,
    layout: Layout,
    with_cluster: bool,
    rollouts: Option<Rollouts>,
    names: Names,
    has_header: bool,
    pub count: u64,
}

impl EventLines {
    pub fn new(
        output: Output,
        layout: Layout,
        flags: &FoldFlags,
        filter: &EventFilter,
        all_clusters: bool,
    ) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
        if output == Output::Csv {
            out.write_all(&super::csv(CSV_HEADER.map(str::to_owned)))?;
        }
        let with_cluster = all_clusters || output == Output::Wide;
        Ok(Self {
            out,
            output,
            layout,
            with_cluster,
            rollouts: flags.rollouts(output).filter(|_| !filter.asks_for_audit_records()),
            names: Names::default(),
            has_header: false,
            count: 0,
        })
    }

    pub fn print(&mut self, event: &Event, actor: Option<&Actor>) -> io::Result<()> {
        self.count += 1;
        self.print_summaries(event.time)?;
        if self.rollouts.as_mut().is_some_and(|rollouts| rollouts.folds(event, actor)) {
            return Ok(());
        }
        self.print_summaries(event.time)?;
        match self.output {
            Output::Json => writeln!(self.out, "{}", super::to_json(wakeline_history::with_user(event, actor))?),
            Output::Csv => self.out.write_all(&super::csv(csv_row(event, actor))),
            Output::Name if event.object().is_none() && event.cloud().is_none() => Ok(()),
            Output::Name => self.names.write(&mut self.out, &event.topic().origin, &Target::of_event(event).object),
            _ if self.layout == Layout::Lines => {
                writeln!(self.out, "{}", printable(&describe::line(event, actor, self.with_cluster)))
            }
            _ => {
                let (about, detail) = describe::parts(event);
                let user = actor.map(describe::actor).unwrap_or_default();
                self.row(event.time, &event.topic().origin, [&event.subject.last, &about, &user, &detail])
            }
        }
    }

    /// Those that are due at this time.
    pub fn print_summaries(&mut self, now: Timestamp) -> io::Result<()> {
        for Folded { time, cluster, workload, summary } in
            self.rollouts.as_mut().map(|rollouts| rollouts.due(now)).unwrap_or_default()
        {
            let about = describe::object(&workload);
            if self.layout == Layout::Table {
                self.row(time, &cluster, [FOLDED, &about, "", &summary])?;
            } else {
                let cluster = if self.with_cluster { format!("{cluster}  ") } else { String::new() };
                writeln!(
                    self.out,
                    "{}",
                    printable(&format!("{}  {cluster}{FOLDED:<14}  {about}  {summary}", describe::clock(time)))
                )?;
            }
        }
        Ok(())
    }

    /// Fixed widths, since the rows are printed as they come.
    fn row(&mut self, time: Timestamp, cluster: &str, [action, about, user, detail]: [&str; 4]) -> io::Result<()> {
        let line = |[time, action, object, user, detail]: [&str; 5]| {
            printable(format!("{time:<23}  {action:<14}  {object:<44}  {user:<24}  {detail}").trim_end())
        };
        if !std::mem::replace(&mut self.has_header, true) {
            writeln!(self.out, "{}", line(["TIME", "ACTION", "OBJECT", "USER", "DETAIL"]))?;
        }
        let about = if self.with_cluster { format!("{cluster}: {about}") } else { about.to_owned() };
        writeln!(self.out, "{}", line([&describe::full_time(time), action, &about, user, detail]))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.print_summaries(Timestamp::MAX)?;
        self.flush()
    }
}

fn csv_row(event: &Event, actor: Option<&Actor>) -> [String; 12] {
    let text = |value: Option<&String>| value.cloned().unwrap_or_default();
    let (kind, namespace, name) = match &event.data {
        Data::Plugin(plugin) => (Some(&plugin.r#type), Some(&plugin.node), Some(&plugin.name)),
        Data::Audit(write) => (Some(&write.resource), write.namespace.as_ref(), write.name.as_ref()),
        _ => (event.kind.as_ref(), event.namespace.as_ref(), event.name.as_ref()),
    };
    [
        event.sequence.to_string(),
        event.time.to_string(),
        event.topic().family.to_string(),
        event.topic().origin.clone(),
        event.subject.last.clone(),
        text(kind),
        text(namespace),
        text(name),
        text(actor.map(|actor| &actor.name)),
        actor.map(|actor| actor.certainty.to_string()).unwrap_or_default(),
        describe::parts(event).1,
        event.id.clone(),
    ]
}
