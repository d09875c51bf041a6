# Shadows of sparse arrays.

using EnzymeRS, SparseArrays, Test, Main.Support

@testset "a shadow stores the entries that its value does" begin
    for (x, dx) in (
            (sparse([2.0, 0.0]), sparse([0.0, 1.0])),
            (sparse([2.0 0.0]), sparse([0.0 1.0])),
            (sparse([2.0 0.0]), spzeros(1, 2)),
        )
        @test occursin("stores other entries", refusal(() -> EnzymeRS.Shadows.check_shadow(x, dx)))
        EnzymeRS.Shadows.check_shadow(x, copy(x))
        shadow = EnzymeRS.Shadows.copy_entries!(make_zero(x), fill(5.0, size(x)))
        @test nonzeros(shadow) == [5.0] && vec(x) == [2.0, 0.0]
    end
end

@testset "an entry that is not stored cannot be varied" begin
    x = sparse([0.0, 2.0])
    @test occursin("one at a time", refusal(() -> onehot(x)))
    @test rowvals(x) == [2]
    @test onehot(sparse([1.0, 2.0])) == ([1.0, 0.0], [0.0, 1.0])
end
