//! Creates an empty trace from the SQL in `schema/`.

use rusqlite::Connection;

/// The version of the `tachos_*` tables, and of what tachos keeps in extdata.
pub const FORMAT: u32 = 1;

pub(crate) fn create(connection: &Connection, guid: &str) -> rusqlite::Result<()> {
    let tables = include_str!("schema/tables.sql");
    let names = tables.lines().filter_map(|line| Some(line.strip_prefix("CREATE TABLE ")?.split_once('$')?.0));
    let bare_views: String = names.map(|name| format!("CREATE VIEW {name} AS SELECT * FROM {name}_{guid};")).collect();
    for sql in [tables, &bare_views, include_str!("schema/views.sql"), include_str!("schema/tachos.sql")] {
        connection.execute_batch(&expand(sql, guid))?;
    }
    connection.execute_batch(&format!(
        "INSERT INTO rocpd_metadata_{guid} (tag, value) VALUES ('schema_version', '3.0.0'), ('schema_version_major', '3'),
            ('schema_version_minor', '0'), ('schema_version_patch', '0'), ('schema_creation_time', CURRENT_TIMESTAMP),
            ('uuid', '_{guid}'), ('guid', '{guid}'), ('tachos_format', '{FORMAT}')"
    ))
}

/// Replaces each `$WORD` and `$WORD(arguments)`. JSON paths, which start with `$.`, stay.
fn expand(sql: &str, guid: &str) -> String {
    let mut pieces = sql.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (word, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_uppercase()).unwrap_or(piece.len()));
        let (arguments, rest) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')).unwrap_or(("", rest));
        expanded += &if word.is_empty() { "$".into() } else { expand(&meaning(word, arguments, guid), guid) };
        expanded += rest;
    }
    expanded
}

fn meaning(word: &str, arguments: &str, guid: &str) -> String {
    let (first, second) = arguments.split_once(", ").unwrap_or((arguments, ""));
    let row_of = |column: &str| column.split('.').next().unwrap_or_default().to_owned();
    match word {
        "SUFFIX" => format!("_{guid}"),
        "KEY" => format!("id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, guid TEXT NOT NULL DEFAULT '{guid}'"),
        "REF" => format!("REFERENCES rocpd_{first}_{guid} (id) ON UPDATE CASCADE"),
        "CONTEXT" => "nid INTEGER NOT NULL $REF(info_node), pid INTEGER NOT NULL $REF(info_process)".into(),
        "INTERVAL" => r#"start BIGINT NOT NULL, "end" BIGINT NOT NULL"#.into(),
        "JSON" => "JSONB NOT NULL DEFAULT '{}'".into(),
        "ON" => format!("ON {first}.id = {second} AND {first}.guid = {}.guid", row_of(second)),
        "STRING" => format!("(SELECT string FROM rocpd_string WHERE id = {first} AND guid = {}.guid)", row_of(first)),
        "CATEGORY" => "$STRING(e.category_id) AS category".into(),
        "IDS" => "e.stack_id, e.parent_stack_id, e.correlation_id AS corr_id".into(),
        "TIMES" => format!(r#"{first}.start, {first}."end", {first}."end" - {first}.start AS duration"#),
        "AGENT" => format!(
            "{first}.absolute_index AS {second}_abs_index, {first}.logical_index AS {second}_log_index, \
             {first}.type_index AS {second}_type_index, {first}.type AS {second}_type"
        ),
        _ => unreachable!("the schema has no word {word}"),
    }
}
