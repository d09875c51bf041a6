//! On random signatures, the fix-ups give IR that verifies, computes what the input did, and is not
//! changed by a second run.

mod generate;
#[path = "../jit/mod.rs"]
mod jit;

use enzymers_core::{llvm::Context, passes};

const SEEDS: u64 = 300;

/// The words that `@main` reports, with its flag unset and then set.
fn observe(program: &str) -> Vec<u64> {
    let mut words = vec![0; 2 * generate::OBSERVED_WORDS];
    jit::run(program, &mut words, generate::OBSERVED_WORDS);
    words
}

#[test]
fn rewritten_functions_behave_as_before() {
    for seed in 0..SEEDS {
        let pointers_in_buffers = seed % 2 == 0;
        let suffix = if pointers_in_buffers { "-sret" } else { "" };
        let pipeline = format!("enzyme-fixup-batched-julia,enzyme-fixup-julia{suffix}");
        let before = generate::program(seed, pointers_in_buffers);

        let context = Context::default();
        let fail = |why: String| -> ! { panic!("seed {seed}: {why}\n{before}") };
        let module = context.parse_verified(before.as_bytes(), "generated").unwrap_or_else(|why| fail(why));
        let outcome = passes::run(&module, &pipeline).unwrap_or_else(|why| fail(why.to_string()));
        module.verify().unwrap_or_else(|why| fail(why));
        let after = module.to_string();
        assert!(outcome.changed && !after.contains("enzyme_sret"), "seed {seed}\n{after}");

        let again = passes::run(&module, &pipeline).unwrap_or_else(|why| fail(why.to_string()));
        assert!(!again.changed && module.to_string() == after, "seed {seed}: a second run changed\n{after}");

        let (expected, found) = (observe(&before), observe(&after));
        assert!(expected.iter().any(|&word| word != 0), "seed {seed} observes nothing");
        assert_eq!(found, expected, "seed {seed}\n{before}\n{after}");
    }
}
