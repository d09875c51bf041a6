//! What only a caller that holds the module can see.

use enzymers_core::{
    Code,
    llvm::{Context, Module, Position},
    passes::{self, Convention},
};

fn parse(context: &Context, text: &str) -> Module {
    context.parse(text.as_bytes(), "test").unwrap()
}

#[test]
fn an_error_leaves_the_module_as_it_was() {
    let source = r#"
        @__enzyme_nofree = global ptr @pinned
        define void @pinned() { ret void }
        define void @good([2 x ptr] "enzyme_sret_v"="double" %a, ptr "enzyme_sret"="i8" %b) { ret void }
        define void @also_good(ptr "enzyme_sret"="double" %a) { ret void }
        define void @bad(ptr "enzyme_sret"="nonsense" %a) { ret void }
    "#;
    for (pipeline, code) in [
        ("enzyme-fixup-julia", Code::C2),
        ("preserve-nvvm,enzyme-fixup-batched-julia,enzyme-fixup-julia", Code::C9),
        ("preserve-nvvm,no-such-pass", Code::Pipeline),
    ] {
        let context = Context::default();
        let module = parse(&context, source);
        let before = module.to_string();
        assert_eq!(passes::run(&module, pipeline).unwrap_err().code, code);
        assert_eq!(module.to_string(), before);
    }
}

#[test]
fn an_address_must_be_of_a_used_or_registered_type() {
    let context = Context::default();
    let used = context.structure(&[context.double(), context.int(8)]);
    let unused = context.float().array(3);
    let run = |ty: enzymers_core::llvm::Type, registered: &[_]| {
        let module = parse(&context, "define void @f(ptr %out) {\n %a = alloca [2 x {double, i8}]\n ret void\n}");
        let address = ty.handle_address().to_string();
        module.functions()[0].set_attribute_text(Position::Parameter(0), "enzyme_sret", &address);
        passes::run_with_types(&module, "enzyme-fixup-julia", registered).map(|_| module.to_string())
    };
    assert!(run(used, &[]).unwrap().contains("sret({ double, i8 })"));
    assert_eq!(run(unused, &[]).unwrap_err().code, Code::C9);
    assert!(run(unused, &[unused]).unwrap().contains("sret([3 x float])"));
}

#[test]
fn lanes_get_the_printed_form_of_an_address() {
    let context = Context::default();
    let module = parse(&context, "define void @f([1 x ptr] %out, double %x) { ret void }");
    let address = context.double().handle_address().to_string();
    module.functions()[0].set_attribute_text(Position::Parameter(0), "enzyme_sret_v", &address);
    passes::fixup_batched(&module, &module.functions()).unwrap();
    assert!(module.to_string().contains(r#"ptr "enzyme_sret"="double" %out.0"#));
}

#[test]
fn trusted_roots_pair_without_reading_the_buffer() {
    let context = Context::default();
    let module = parse(
        &context,
        r#"
        declare void @fill(ptr, ptr)
        define void @chosen(ptr "enzyme_sret"="test_type6" %out, ptr "enzymejl_returnRoots"="1" %roots) {
          call void @fill(ptr %out, ptr %roots)
          ret void
        }
        define void @other(ptr "enzyme_sret"="double" %out) { ret void }
    "#,
    );
    let outcome =
        passes::fixup_julia(&module, &[module.function("chosen").unwrap()], Convention::TrustedRoots).unwrap();
    assert!(outcome.changed && outcome.warnings.is_empty());
    module.verify().unwrap();
    let text = module.to_string();
    assert!(text.contains("sret({ ptr addrspace(10), i64 })") && !text.contains("load"), "{text}");
    assert!(text.contains(r#"@other(ptr "enzyme_sret"="double" %out)"#), "{text}");
}

/// The verifier allows `elementtype` only on intrinsics, so no file can hold this.
#[test]
fn elementtype_gives_a_by_reference_parameter_its_type() {
    let context = Context::default();
    let module = parse(
        &context,
        r#"
        @option = constant [8 x i8] c"byref_0\00"
        @__enzyme_register_gradient = global [4 x ptr] [ptr @f, ptr @f, ptr @f, ptr @option]
        declare void @f(ptr elementtype(float))
    "#,
    );
    passes::run(&module, "preserve-nvvm").unwrap();
    let adapter = module.function("f").unwrap().attached_function("enzyme_gradient").unwrap();
    assert_eq!(adapter.signature().parameters(), [context.float()]);
}
