"The globals that the methods of a package or an extension use and that are not defined, each with its method."
function undefined_globals(package::Module)
    found = Pair{GlobalRef, Method}[]
    function check(code, method::Method)
        # `@spawn` asks whether the variable of an enclosing `@sync` is defined.
        code isa GlobalRef &&
            code.name !== Base.sync_varname &&
            !isdefined(code.mod, code.name) &&
            push!(found, code => method)
        code isa Expr && foreach(argument -> check(argument, method), code.args)
        code isa Core.ReturnNode && isdefined(code, :val) && check(code.val, method)
        return nothing
    end
    Base.visit(Core.methodtable) do method
        Base.moduleroot(method.module) === package && isdefined(method, :source) || return nothing
        return foreach(code -> check(code, method), Base.uncompressed_ir(method).code)
    end
    return found
end
