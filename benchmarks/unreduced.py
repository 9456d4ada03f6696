"""Names the identifiable combinations among the eight parameters of the CCL21 model (Hross et al., 3.2)."""

import jaxpde as jp
from tests.support.unreduced import TRUTH, three_species, unreduced_problem


def main() -> None:
    print(jp.fit(unreduced_problem(jp.artificial_image(spots=0)), starts=4, progress=False))
    small = jp.artificial_image((48, 48), pixel_size=6, spots=0)
    print("\nWith all three species in time:")
    print(jp.identifiability(unreduced_problem(small, predict=three_species), TRUTH | {"sigma": 1 / 6}))


if __name__ == "__main__":
    main()
