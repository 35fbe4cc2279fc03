"""A density wave on a periodic square: `mesh` prints its Gmsh mesh.

`error MESH SOLUTION TIME` prints the distance from the exact density, and `compare A B` that between two solutions.
"""

import sys

import h5py
import numpy as np

CELLS = 8


def node(x: int, y: int) -> int:
    return y * (CELLS + 1) + x + 1


def print_mesh() -> None:
    nodes = [f"{node(x, y)} {x / CELLS} {y / CELLS} 0" for y in range(CELLS + 1) for x in range(CELLS + 1)]
    names = ['2 1 "fluid"'] + [f'1 {i + 2} "periodic_{side}"' for i, side in enumerate(["0_l", "0_r", "1_l", "1_r"])]
    elements = []
    for i in range(CELLS):
        for group, edge in [(2, 0), (3, CELLS)]:
            elements.append(f"1 2 {group} {group} {node(edge, i)} {node(edge, i + 1)}")
            elements.append(f"1 2 {group + 2} {group + 2} {node(i, edge)} {node(i + 1, edge)}")
        for j in range(CELLS):
            elements.append(f"3 2 1 1 {node(i, j)} {node(i + 1, j)} {node(i + 1, j + 1)} {node(i, j + 1)}")
    print("$MeshFormat\n2.2 0 8\n$EndMeshFormat")
    numbered = [f"{i + 1} {element}" for i, element in enumerate(elements)]
    for section, lines in [("PhysicalNames", names), ("Nodes", nodes), ("Elements", numbered)]:
        print(f"${section}", len(lines), *lines, f"$End{section}", sep="\n")


def print_error(mesh: str, solution: str, time: str) -> None:
    with h5py.File(mesh) as file:
        centres = file["nodes"]["location"][file["eles/quad"]["nodes"]].mean(axis=1)
    with h5py.File(solution) as file:
        values = file["soln/p2-quad"]
        points = centres[:, None, :] + values.attrs["pts"] / (2 * CELLS)
        exact = 1 + 0.2 * np.sin(2 * np.pi * (points.sum(axis=2) - 1.5 * float(time)))
        print(np.abs(values[:, 0, :] - exact).max())


def print_difference(first: str, second: str) -> None:
    with h5py.File(first) as a, h5py.File(second) as b:
        print(np.abs(a["soln/p2-quad"][()] - b["soln/p2-quad"][()]).max())


{"mesh": print_mesh, "error": print_error, "compare": print_difference}[sys.argv[1]](*sys.argv[2:])
