//! `ringmq import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Serialize;

use super::definitions::{self, Action, Step};
use crate::admin::model::{
    Acl, Acls, CheckDefinitions, Code, CreateUser, Declared, Foreseen, MAX_CHANGED_ACLS, Password,
    User,
};
use crate::broker::exchanges::DEFAULT_HOST;
use crate::cli::client::ClientError;
use crate::cli::session::{Outcome, Session};
use crate::cli::terminal::{DRY_RUN_NOTE, counted, escape, titled_table};

pub const EXAMPLES: &str = "\
Examples:
  rabbitmqctl export_definitions - > definitions.json
  ringmq import definitions.json --dry-run
  ringmq import definitions.json

It deletes nothing, and can be repeated. It replaces a policy of the same name.";

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct ImportFile {
    /// RabbitMQ's export, or - for standard input
    file: PathBuf,
    /// Where items go that name no virtual host, as in the export of one
    #[arg(long, value_name = "NAME", default_value = DEFAULT_HOST)]
    vhost: String,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Imported,
    Unchanged,
    Skipped,
    Failed,
}

#[derive(Serialize)]
struct Line {
    kind: &'static str,
    name: String,
    outcome: Verdict,
    notes: Vec<String>,
}

type Done = (Verdict, Option<String>);

struct Importer {
    session: Session,
    /// In a dry run, what would become of each definition.
    foreseen: Option<std::vec::IntoIter<Foreseen>>,
    users: Option<Vec<User>>,
    acls: Option<Vec<Acl>>,
}

impl ImportFile {
    fn read(&self) -> Outcome<Vec<Step>> {
        let (source, mut bytes): (Box<dyn Read>, _) = match self.file.to_str() {
            Some("-") => (Box::new(io::stdin()), Vec::new()),
            _ => (Box::new(File::open(&self.file)?), Vec::new()),
        };
        if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20).into());
        }
        Ok(definitions::read(&bytes, &self.vhost)?)
    }

    pub fn run(self, session: Session) -> Outcome {
        let steps =
            self.read().map_err(|error| format!("cannot import {:?}: {error}", self.file))?;
        let mut importer = Importer { session, foreseen: None, users: None, acls: None };
        if self.dry_run {
            importer.foresee(&steps)?;
        }
        let mut lines = Vec::new();
        for Step { kind, name, action, note } in steps {
            let (outcome, reason) = match importer.take(&name, action) {
                Ok(done) => done,
                Err(error) if ITEM_FAULTS.iter().any(|code| error.is(*code)) => {
                    (Verdict::Failed, Some(error.to_string()))
                }
                Err(error) => {
                    return Err(
                        format!("stopped at {kind} {name}, and can be run again: {error}").into()
                    );
                }
            };
            lines.push(Line {
                kind,
                name,
                outcome,
                notes: reason.into_iter().chain(note).collect(),
            });
        }
        importer.session.show(&lines, |lines| report(lines, self.dry_run))?;
        match lines.iter().filter(|line| line.outcome == Verdict::Failed).count() {
            0 => Ok(()),
            failed => Err(format!("{} cannot be imported", counted(failed as i64, "item")).into()),
        }
    }
}

/// Refusals that say nothing of the next item.
const ITEM_FAULTS: [Code; 7] = [
    Code::InvalidRequest,
    Code::InvalidName,
    Code::UnknownName,
    Code::Forbidden,
    Code::NotAllowed,
    Code::LimitReached,
    Code::TooLarge,
];

impl Importer {
    fn foresee(&mut self, steps: &[Step]) -> Outcome {
        let definitions = steps.iter().filter_map(|step| match &step.action {
            Action::Declare(definition) => Some(definition.clone()),
            _ => None,
        });
        let body = CheckDefinitions { definitions: definitions.collect() };
        let foreseen: Vec<Foreseen> = self.session.client.post("definitions/check", &body)?;
        self.foreseen = Some(foreseen.into_iter());
        Ok(())
    }

    fn take(&mut self, name: &str, action: Action) -> Result<Done, ClientError> {
        let definition = match action {
            Action::Declare(definition) => definition,
            Action::CreateUser { password } => return self.create_user(name, password),
            Action::Grant(acls) => return self.grant(acls),
            Action::Skip(reason) => return Ok((Verdict::Skipped, Some(reason))),
            Action::Fail(reason) => return Ok((Verdict::Failed, Some(reason))),
        };
        let Declared { changed, without_effect } = match self.foreseen.as_mut().map(Iterator::next)
        {
            None => definition.send(&mut self.session)?,
            Some(Some(Foreseen::Declared(declared))) => declared,
            Some(Some(Foreseen::Refused(reason))) => return Ok((Verdict::Failed, Some(reason))),
            Some(None) => return Ok((Verdict::Failed, Some("the node did not check it".into()))),
        };
        let note = (!without_effect.is_empty())
            .then(|| format!("no effect: {}", without_effect.join(", ")));
        Ok((if changed { Verdict::Imported } else { Verdict::Unchanged }, note))
    }

    /// One that exists keeps its password.
    fn create_user(&mut self, name: &str, password: Option<String>) -> Result<Done, ClientError> {
        let client = &mut self.session.client;
        let users = match &mut self.users {
            Some(users) => users,
            unread => unread.insert(client.get("users")?),
        };
        if users.iter().any(|user| user.name == name) {
            return Ok((Verdict::Unchanged, None));
        }
        let Some(password) = password.filter(|password| !password.is_empty()) else {
            let reason = "a hash of a password cannot be converted; use `ringmq user create`";
            return Ok((Verdict::Skipped, Some(reason.to_owned())));
        };
        if self.foreseen.is_none() {
            let (name, password) = (name.to_owned(), Some(Password(password)));
            users
                .push(client.post("users", &CreateUser { name, password, rocketmq_secret: None })?);
        }
        Ok((Verdict::Imported, None))
    }

    fn grant(&mut self, mut acls: Vec<Acl>) -> Result<Done, ClientError> {
        let client = &mut self.session.client;
        let existing = match &mut self.acls {
            Some(existing) => existing,
            unread => unread.insert(client.get("acls")?),
        };
        acls.retain(|acl| !existing.contains(acl));
        for part in acls.chunks(MAX_CHANGED_ACLS).filter(|_| self.foreseen.is_none()) {
            client.post::<Acls>("acls", &Acls { acls: part.to_vec() })?;
        }
        Ok((if acls.is_empty() { Verdict::Unchanged } else { Verdict::Imported }, None))
    }
}

fn report(lines: &[Line], is_dry_run: bool) -> String {
    let mut text = String::new();
    for Line { kind, name, outcome, notes } in lines.iter().filter(|it| !it.notes.is_empty()) {
        let word = match outcome {
            Verdict::Skipped => "skipped",
            Verdict::Failed => "failed",
            Verdict::Imported | Verdict::Unchanged => "note on",
        };
        text += &escape(&format!("{word} {kind} {name}: {}", notes.join("; ")));
        text.push('\n');
    }
    if !text.is_empty() {
        text.push('\n');
    }
    let row = |alike: &[Line]| {
        let [imported, unchanged, skipped, failed] =
            [Verdict::Imported, Verdict::Unchanged, Verdict::Skipped, Verdict::Failed]
                .map(|verdict| alike.iter().filter(|it| it.outcome == verdict).count().to_string());
        [alike[0].kind.to_owned(), imported, unchanged, skipped, failed]
    };
    let rows = lines.chunk_by(|a, b| a.kind == b.kind).map(row);
    text += &titled_table(["KIND", "IMPORTED", "UNCHANGED", "SKIPPED", "FAILED"], rows);
    if is_dry_run {
        text += DRY_RUN_NOTE;
    }
    text
}
