//! Holds docs/commands.md to the command table.

use super::command::Command;
use super::table::COMMANDS;

#[test]
fn the_reference_lists_every_command_and_no_other() {
    let leaves = COMMANDS.iter().flat_map(|c| {
        if c.subcommands.is_empty() { std::slice::from_ref(c) } else { c.subcommands }
    });
    let mut expected: Vec<_> = leaves.map(Command::synopsis).chain(["COMMAND".into()]).collect();
    let page = include_str!("../../../docs/commands.md")
        .split("## Errors")
        .next()
        .unwrap()
        .replace("\\|", "¦");
    let cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split("` |").next());
    let mut documented: Vec<_> =
        cells.flat_map(|cell| cell.split("`, `")).map(|usage| usage.replace('¦', "|")).collect();
    // The fields of `TAG INFO` are in a table too.
    documented.retain(|name| name.starts_with(char::is_uppercase));
    expected.sort();
    documented.sort();
    assert_eq!(documented, expected);
    for (_, prefix) in crate::server::refusal::PREFIXES {
        assert!(
            include_str!("../../../docs/commands.md").contains(&format!("`{prefix}`")),
            "{prefix}"
        );
    }
}
