//! `ringmq manual`: man pages, made from the definition of the command line.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

const FILES: [(&str, &str); 3] = [
    ("/etc/ringmq/ringmq.toml", "The settings of the packaged service."),
    ("/var/lib/ringmq", "Its data."),
    ("/usr/share/doc/ringmq/docs", "The manual. Begin with operations.md."),
];

/// Writes `ringmq.1`, and a page such as `ringmq-topic-create.1` for each command.
pub fn write(command: Command, directory: &Path) -> Result<(), String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(directory)
        .and_then(|()| write_pages(&command, directory))
        .map_err(|error| format!("cannot write to {directory:?}: {error}"))
}

fn write_pages(command: &Command, directory: &Path) -> io::Result<()> {
    let source = concat!("RingMQ ", env!("CARGO_PKG_VERSION"));
    // The generator would fill the examples into one paragraph.
    let man = Man::new(command.clone().after_help(None::<&str>)).source(source).manual("RingMQ");
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(ending(command).to_roff().bytes());
    fs::write(directory.join(man.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, directory))
}

fn ending(command: &Command) -> Roff {
    let mut roff = Roff::new();
    if let Some(help) = command.get_after_help().map(ToString::to_string) {
        roff.control("SH", ["EXAMPLES"]);
        for paragraph in help.trim_start_matches("Examples:\n").split("\n\n") {
            roff.control("PP", [])
                .control(if paragraph.starts_with(' ') { "nf" } else { "fi" }, []);
            for line in paragraph.lines() {
                roff.text([roman(line.trim_start())]);
            }
        }
        roff.control("fi", []);
    }
    if command.get_name() == "ringmq" {
        roff.control("SH", ["FILES"]);
        for (path, meaning) in FILES {
            roff.control("TP", []).text([roman(path)]).text([roman(meaning)]);
        }
    } else {
        roff.control("SH", ["SEE ALSO"]).text([roman("ringmq(1)")]);
    }
    roff
}
