//! The node's log on standard error, as text or as one JSON object a line.

use std::{fmt, io};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use super::terminal;
use crate::config::{LogFormat, Settings};

pub fn start(settings: &Settings) {
    let builder = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .with_max_level(settings.log_level)
        // Reporting a failed write to standard error there would panic.
        .log_internal_errors(false);
    match settings.log_format {
        LogFormat::Text => builder.init(),
        LogFormat::Json => builder.event_format(Json).init(),
    }
}

struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let (mut fields, about) = (Fields(Map::new()), event.metadata());
        event.record(&mut fields);
        fields.put("time", format!("{:.6}", jiff::Timestamp::now()));
        fields.put("level", about.level().as_str().to_lowercase());
        fields.put("target", about.target());
        fields.put("thread", std::thread::current().name());
        out.write_str(&terminal::json_line(&fields.0).or(Err(fmt::Error))?)
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn put(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.put(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field.name(), value);
    }
}
