//! The report that CI systems read.

use std::io;

use outboard_runtime::service::{Difference, Replayed};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::Case;
use crate::term::escape;

const SUITE: &str = "outboard replay";

pub fn report(cases: &[Case]) -> io::Result<Vec<u8>> {
    let count = |status| cases.iter().filter(|case| case.status() == status).count().to_string();
    let (tests, failures, errors) = (cases.len().to_string(), count("differs"), count("error"));
    let totals = [("name", SUITE), ("tests", &tests), ("failures", &failures), ("errors", &errors)];

    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        suite
            .write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, case)))
            .map(drop)
    })?;
    Ok([xml.into_inner(), b"\n".to_vec()].concat())
}

fn write_case(xml: &mut Writer<Vec<u8>>, case: &Case) -> io::Result<()> {
    let (name, time) = (legal(&case.name), format!("{:.3}", case.took.as_secs_f64()));
    let element = xml.create_element("testcase").with_attributes([
        ("classname", SUITE),
        ("name", &name),
        ("time", &time),
    ]);
    let (tag, message, detail) = match &case.replayed {
        Ok(Replayed { difference: None, .. }) => return element.write_empty().map(drop),
        Ok(Replayed { difference: Some(Difference { step, recorded, now }), .. }) => (
            "failure",
            format!("differs at step {step}"),
            format!("recorded: {recorded}\nnow: {now}"),
        ),
        Err(failure) => ("error", "cannot be replayed".to_owned(), failure.message.clone()),
    };
    let written = element.write_inner_content(|xml| {
        let problem = xml.create_element(tag).with_attribute(("message", message.as_str()));
        problem.write_text_content(BytesText::new(&legal(&detail))).map(drop)
    });
    written.map(drop)
}

/// XML has no way at all to write most control characters, or these two.
fn legal(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(escape).collect();
    lines.join("\n").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
