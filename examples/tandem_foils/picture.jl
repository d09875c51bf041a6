# Draws the flows and the history of the optimisation as SVG.

using Printf

const PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 480, 240, 50
const RED, BLUE, INK = "#c8372d", "#2467b3", "#222"

function label(io::IO, x::Real, y::Real, text::String; anchor::String = "start")
    return println(io, """<text x="$x" y="$y" text-anchor="$anchor">$text</text>""")
end

function line(io::IO, points, colour::String, width::Real)
    path = join((@sprintf("%.2f,%.2f", point...) for point in points), " ")
    style = """fill="none" stroke="$colour" stroke-width="$width" stroke-linecap="round" """
    return println(io, """<polyline points="$path" $style/>""")
end

"Lets `draw()` fill a framed panel, in coordinates of its own."
function panel(draw, io::IO, column::Int, row::Int, title::String)
    x, y = MARGIN + column * (PANEL_WIDTH + MARGIN), MARGIN + row * (PANEL_HEIGHT + MARGIN)
    println(io, """<g transform="translate($x $y)">""")
    label(io, 0, -10, title)
    draw()
    frame = """width="$PANEL_WIDTH" height="$PANEL_HEIGHT" fill="none" stroke="#999" """
    return println(io, "<rect $frame/></g>")
end

function draw_flow(io::IO, tandem::Tandem, phase::Real)
    _, flow = simulate(tandem, phase)
    spin = vorticity(flow) .* tandem.chord
    scale = PANEL_WIDTH / size(spin, 1)
    println(io, """<g transform="translate(0 $PANEL_HEIGHT) scale($scale -$scale)">""")
    println(io, """<g filter="url(#blur)" shape-rendering="crispEdges">""")
    for I in findall(value -> abs(value) > 0.2, spin)
        x, y = Tuple(I) .- 1.5
        colour, opacity = spin[I] > 0 ? RED : BLUE, round(tanh(abs(spin[I]) / 6); digits = 2)
        paint = """fill="$colour" opacity="$opacity" """
        println(io, """<rect x="$x" y="$y" width="1" height="1" $paint/>""")
    end
    println(io, "</g>")
    for (; chord, x, y, sine, cosine) in foils(tandem, phase, flow.time)
        line(io, ((x, y), (x + chord * cosine, y + chord * sine)), INK, 2HALF_THICKNESS)
    end
    return println(io, "</g>")
end

"Plots points with ticks. Returns the function that gives a point's place on the panel."
function scatter(io::IO, xs::Vector, ys::Vector, x_ticks, x_name::String)
    share(value, values) = 0.1 + 0.8 * (value - minimum(values)) / max(maximum(values) - minimum(values), 1.0e-9)
    place(x, y) = (PANEL_WIDTH * share(x, xs), PANEL_HEIGHT * (1 - share(y, ys)))
    for x in x_ticks
        label(io, place(x, 0)[1], PANEL_HEIGHT + 18, string(x); anchor = "middle")
    end
    for y in range(extrema(ys)..., 4)
        label(io, -5, place(0, y)[2] + 5, @sprintf("%.2f", y); anchor = "end")
    end
    label(io, PANEL_WIDTH / 2, PANEL_HEIGHT + 38, x_name; anchor = "middle")
    for (x, y) in place.(xs, ys)
        println(io, """<circle cx="$x" cy="$y" r="4" fill="$INK"/>""")
    end
    return place
end

"`history` holds the `phase`, `thrust` and `slope` of each iteration."
function write_picture(io::IO, tandem::Tandem, history::Vector)
    width, height = 2PANEL_WIDTH + 3MARGIN, 2PANEL_HEIGHT + 3MARGIN
    println(
        io,
        """
        <svg xmlns="http://www.w3.org/2000/svg" width="$width" height="$height"
             font-family="sans-serif" font-size="14" fill="$INK">
        <filter id="blur"><feGaussianBlur stdDeviation="0.5"/></filter>
        <rect width="100%" height="100%" fill="white"/>""",
    )
    best = argmax(point -> point.thrust, history)
    for (column, name, (; phase, thrust)) in ((0, "start", history[1]), (1, "best", best))
        title = @sprintf("Vorticity, %s: phase %.0f°, thrust %.3f", name, rad2deg(phase), thrust)
        panel(() -> draw_flow(io, tandem, phase), io, column, 0, title)
    end
    thrusts, degrees = [p.thrust for p in history], [rad2deg(p.phase) for p in history]
    panel(io, 0, 1, "Mean thrust coefficient") do
        iterations = collect(eachindex(history))
        place = scatter(io, iterations, thrusts, iterations, "iteration")
        return line(io, place.(iterations, thrusts), INK, 1.5)
    end
    panel(io, 1, 1, "The same, with the slopes from reverse mode") do
        low, high = extrema(degrees)
        ticks = (30ceil(Int, low / 30)):30:floor(Int, high)
        place = scatter(io, degrees, thrusts, ticks, "phase in degrees")
        for (x, (; thrust, slope)) in zip(degrees, history)
            reach = (-1, 1) .* (high - low) ./ 20
            line(io, place.(x .+ reach, thrust .+ slope .* deg2rad.(reach)), RED, 2)
        end
    end
    return println(io, "</svg>")
end
