//! The parser of the core's IR is the inverse of its printer.

mod common;

use std::{env, path::Path, process::Command};

use enzymers_core::{Mode, Options, Stage, describe, llvm::Context, run_stage};

fn options() -> Options {
    let (mode, levels) = (Mode::Reverse, Default::default());
    Options {
        mode,
        width: 2,
        levels,
        strong_zero: false,
        check_nan: true,
        called_by_derivative: false,
        parallel: false,
        measured: false,
    }
}

/// Lifting leaves a program in the core's IR as it is.
fn lift(text: &str) -> Result<String, String> {
    run_stage(*Context::default(), text, "text", &[], &options(), Stage::Lift).map_err(|error| error.to_string())
}

fn assert_round_trip(name: &str, text: &str) {
    assert_eq!(lift(text).unwrap_or_else(|why| panic!("{name}: {why}\n{text}")), text, "{name}");
}

#[test]
fn the_file_tests_at_several_stages() {
    let mut checked = 0;
    for (name, source) in common::file_cases().into_iter().filter(|case| case.1.contains("; RUN-JACOBIAN")) {
        for stage in [Stage::Types, Stage::AliasScopes, Stage::Sweeps, Stage::Link] {
            let context = Context::default();
            let module = context.parse_verified(source.as_bytes(), &name).expect("a module");
            let params = module.function("f").expect("a root").signature().parameters();
            let leaves = params.into_iter().flat_map(|ty| module.data_layout().leaves(ty));
            let active: Vec<bool> = leaves.map(|(_, ty)| ty.is_float() || ty.is_pointer()).collect();
            // Some cases have no derivative by all of their parameters, or none in reverse mode.
            if let Ok(text) = describe(&module, "f", &active, &options(), stage) {
                assert_round_trip(&name, &text);
                checked += 1;
            }
        }
    }
    assert!(checked > 150, "only {checked} programs were checked");
}

#[test]
fn code_from_julias_compiler() {
    let script = r#"
        using InteractiveUtils
        function f(x::Vector{Float64}, settings::Dict{Symbol,Any})
            y = try
                sum(abs2, sin.(x) .* settings[:scale]::Float64)
            catch
                ccall(:cbrt, Float64, (Float64,), x[1])
            end
            @simd for i in eachindex(x)
                @fastmath y += x[i] / i
            end
            push!(x, y), settings[:next](y)
        end
        code_llvm(f, (Vector{Float64}, Dict{Symbol,Any}); raw = true, dump_module = true, optimize = false, debuginfo = :none)
    "#;
    let julia = Path::new(&env::var("JLRS_JULIA_DIR").expect("scripts/cargo sets this")).join("bin/julia");
    let emitted = Command::new(julia).args(["--startup-file=no", "-e", script]).output().expect("Julia runs");
    assert!(emitted.status.success(), "{}", String::from_utf8_lossy(&emitted.stderr));
    let text = lift(&String::from_utf8_lossy(&emitted.stdout)).expect("a lifted module");
    for part in ["julia.except_enter", "call indirect", "!simd", "!reassoc", "load.elements", "julia.call"] {
        assert!(text.contains(part), "{part} is missing from\n{text}");
    }
    assert_round_trip("Julia's module", &text);
}
