# The global settings of `Enzyme.API` that steer its analysis of types or its warnings. Here types come from Julia, so
# the settings are accepted and change nothing.

for name in (
        :inlineall!,
        :looseTypeAnalysis!,
        :maxtypedepth!,
        :maxtypeoffset!,
        :memmove_warning!,
        :strictAliasing!,
        :typeWarning!,
    )
    @eval $name(::Integer) = nothing
end
