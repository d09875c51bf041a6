# Needs: ADTypes, DifferentiationInterfaceTest

using ADTypes, DifferentiationInterfaceTest, EnzymeRS

test_differentiation(AutoEnzymeRS(); excluded = SECOND_ORDER)
