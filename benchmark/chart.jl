# A bar chart of the tables that `reverse.jl` and `workloads.jl` print.

const OURS, PEER, INK = "#1f6fb2", "#c9822b", "#333333"
const LEFT, ROW, PIXELS_PER_UNIT = 110, 24, 70

struct Bar
    name::String
    ratio::Float64
    peer::Union{Nothing, Float64}
end

function read_bars(lines::Vector{String})::Vector{Bar}
    cells(line) = strip.(split(strip(line, '|'), '|'), Ref((' ', '`')))
    header, _, rows... = unique(cells.(filter(startswith('|'), lines)))
    return map(rows) do row
        number(column) = parse(Float64, row[findfirst(==(column), header)])
        peer = "Peer (µs)" in header ? number("Peer (µs)") / number("Plain (µs)") : nothing
        return Bar(row[1], number("Ratio"), peer)
    end
end

function draw_text(io::IO, x::Real, y::Real, text::String, style::String = "")
    return println(io, """<text x="$(round(Int, x))" y="$y" fill="$INK" $style>$text</text>""")
end

function draw_bar(io::IO, y::Int, height::Int, ratio::Float64, colour::String)
    width = round(Int, PIXELS_PER_UNIT * ratio)
    println(io, """<rect x="$LEFT" y="$y" width="$width" height="$height" fill="$colour"/>""")
    return draw_text(io, LEFT + width + 4, y + height ÷ 2 + 3, string(round(ratio; digits = 1)), """font-size="10" """)
end

function write_chart(io::IO, kernel_table::Vector{String}, workload_table::Vector{String})
    groups = ["Loop kernels" => read_bars(kernel_table), "Idiomatic programs" => read_bars(workload_table)]
    bars = reduce(vcat, last.(groups))
    width = max(
        520,
        LEFT + 40 + ceil(Int, PIXELS_PER_UNIT * maximum(bar -> max(bar.ratio, something(bar.peer, 0.0)), bars)),
    )
    height, y = 60 + ROW * (length(bars) + length(groups)), 46
    println(
        io,
        """<svg xmlns="http://www.w3.org/2000/svg" width="$width" height="$height" font-family="sans-serif" font-size="12">""",
    )
    println(io, """<rect width="100%" height="100%" fill="white"/>""")
    draw_text(io, 10, 20, "Time of value and gradient, in multiples of the plain function", """font-size="14" """)
    key(name, colour) = """<tspan fill="$colour">■</tspan> $name """
    draw_text(io, 10, 38, key("EnzymeRS", OURS) * (any(bar -> bar.peer !== nothing, bars) ? key("Enzyme", PEER) : ""))
    for (title, members) in groups
        draw_text(io, 10, (y += ROW) - 6, title, """font-weight="bold" """)
        for bar in members
            draw_text(io, LEFT - 6, y + 14, bar.name, """text-anchor="end" """)
            draw_bar(io, y + 1, bar.peer === nothing ? 18 : 10, bar.ratio, OURS)
            bar.peer === nothing || draw_bar(io, y + 11, 10, bar.peer, PEER)
            y += ROW
        end
    end
    return println(io, "</svg>")
end
