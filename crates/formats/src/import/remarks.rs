//! What a finished import has to admit. The trace keeps it for every report.

use tachos_trace::import::Tally;
use tachos_trace::{Loss, Note};

use super::{Error, Input, Outcome};

const LISTED_FILES: usize = 5;

/// Of the reasons why no input had records, the one that helps most.
pub fn best_refusal(refusals: Vec<(&Input, Error)>) -> Error {
    let rank = |(input, error): &(&Input, Error)| (input.is_side_file(), matches!(error, Error::Unknown(..)));
    match refusals.into_iter().min_by_key(rank) {
        Some((Input { folder: Some(folder), .. }, Error::Unknown(..))) => Error::Unknown(folder.clone(), NO_TRACE),
        Some((_, error)) => error,
        None => Error::Unknown("the input".into(), "there is none"),
    }
}

pub const NO_TRACE: &str = "it is a folder with no trace in it";

pub fn add(outcome: &mut Outcome, refusals: &[(&Input, Error)]) {
    let Tally { kernels, unnamed_kernels, unlaunched_kernels, untimed_kernels, copies, unsized_copies, .. } =
        outcome.tally;
    let mut note =
        |cause: String, fix: &str| outcome.notes.push(Note { source: "import".into(), cause, fix: fix.into() });
    let lack = |count, all, (one, many), what: &str| match count {
        _ if count == all => format!("no {one} has {what}"),
        _ => format!("{count} of {all} {many} lack {what}"),
    };
    let (kernel, with_calls) = (("kernel", "kernels"), "trace the runtime's calls too, to the end of the run");
    if kernels > 0 && unnamed_kernels == kernels && unlaunched_kernels == kernels {
        note(lack(kernels, kernels, kernel, "a name or a launch"), &format!("{with_calls}, with correlation numbers"));
    } else {
        if unnamed_kernels > 0 {
            note(lack(unnamed_kernels, kernels, kernel, "a name"), with_calls);
        }
        if unlaunched_kernels > 0 {
            note(lack(unlaunched_kernels, kernels, kernel, "a launch to link to"), "");
        }
    }
    if untimed_kernels > 0 {
        note(lack(untimed_kernels, kernels, kernel, "times") + ", and count as 0", "import the kernel trace too");
    }
    if unsized_copies > 0 {
        note(lack(unsized_copies, copies, ("copy", "copies"), "a size") + ", so the bytes shown are too few", "");
    }
    if let repeated @ 1.. = outcome.tally.repeated_runs {
        note(format!("the same run is among the inputs more than once, and counts again (repeats: {repeated})"), "");
    }

    let passed_over: Vec<_> = refusals.iter().filter(|(input, _)| !input.is_side_file()).collect();
    for (input, error) in passed_over.iter().take(LISTED_FILES) {
        let reason = match error {
            Error::Unknown(..) => format!("{} is of no known format", input.name.display()),
            other => other.to_string(),
        };
        note(format!("skipped, since {reason}"), "");
    }
    if passed_over.len() > LISTED_FILES {
        note(format!("{} more files were skipped", passed_over.len() - LISTED_FILES), "");
    }
    for (kind, count, cause) in [
        (
            "unfit_rows",
            outcome.tally.unfit_rows,
            "rows were skipped, since they break rocpd's rules or refer to nothing",
        ),
        (
            "newer_rows",
            outcome.tally.newer_rows,
            "graph launches and HIP events were skipped, since rocpd 3.0.0 has no table for them",
        ),
    ] {
        let loss = Loss { kind: kind.into(), count: count as i64, cause: cause.into(), fix: String::new() };
        outcome.losses.extend((count > 0).then_some(loss));
    }
}
