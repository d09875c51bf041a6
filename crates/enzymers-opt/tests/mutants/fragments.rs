//! Putting a fragment of `fragments.txt` between a value and one of its uses.

use fastrand::Rng;

use crate::{
    draft::Draft,
    edits::{any_type, fill},
    words::{self, pick},
};

/// Each placeholder for another value, with its type and what stands in if there is none.
const VALUES: [(&str, &str, &str); 5] = [
    ("$d", "double", "1.5"),
    ("$i", "i64", "3"),
    ("$c", "i1", "icmp eq (i64 ptrtoint (ptr @f to i64), i64 8)"),
    ("$p", "ptr", "null"),
    ("$o", "ptr addrspace(10)", "null"),
];

pub fn insert(draft: &mut Draft, rng: &mut Rng, _: &[String]) -> Option<()> {
    let operand = draft.operand(rng)?;
    let ty = draft.type_of(&operand)?.to_owned();
    let fragments = include_str!("fragments.txt").split("\n\n").skip(1).filter_map(|text| text.split_once('\n'));
    let fitting = fragments
        .filter(|(heading, _)| *heading == "any" || *heading == ty || *heading == "pointer" && ty.starts_with("ptr"));
    let fragment = rng.choice(fitting.collect::<Vec<_>>())?.1;
    let mut fragment = fragment.replace("$t", &ty).replace("$U", any_type(rng)).replace("$F", pick(rng, words::FLOATS));
    fragment = fragment.replace("$P", pick(rng, words::POINTERS));
    fragment = fill(draft, rng, &fragment);
    for (key, ty, otherwise) in VALUES {
        fragment = fragment.replace(key, draft.earlier_value(rng, operand.line, ty).as_deref().unwrap_or(otherwise));
    }
    let (outside, inside): (Vec<_>, Vec<_>) =
        fragment.lines().partition(|line| line.starts_with(['@', 'd']) && !line.ends_with(':'));
    let (mut value, mut lines, tag) = (operand.text.clone(), Vec::new(), rng.u16(..));
    // Now and then a long chain.
    for link in 0..if rng.u8(..100) == 0 { 200 } else { 1 } {
        let prefix = format!("m{tag}.{link}.");
        lines.extend(inside.iter().map(|line| line.replace("$x", &value).replace('~', &prefix)));
        value = format!("%{prefix}r");
    }
    draft.replace(&operand, &value);
    let last_label = lines.iter().rev().find_map(|line| line.strip_suffix(':')).map(str::to_owned);
    if let Some(label) = last_label {
        rename_in_phis(draft, operand.line, &label);
    }
    draft.lines.splice(operand.line..operand.line, lines);
    outside.into_iter().for_each(|line| draft.add_once(line));
    Some(())
}

/// The rest of the block at `line` now has another label.
fn rename_in_phis(draft: &mut Draft, line: usize, new: &str) -> Option<()> {
    let function = draft.function_at(line)?;
    let old = draft.lines[function.start..line].iter().rev().find_map(|line| line.strip_suffix(':'))?.to_owned();
    for line in draft.lines[function].iter_mut().filter(|line| line.contains(" phi ")) {
        *line = line.replace(&format!(", %{old} ]"), &format!(", %{new} ]"));
    }
    Some(())
}
