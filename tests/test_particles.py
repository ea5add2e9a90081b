"""Convergence maps from particles, against closed forms and Astropy's cosmology."""

import os

import h5py
import numpy as np
import pytest
from astropy import constants, cosmology, units
from pyarrow import parquet
from scipy import optimize, stats

from lensmill import LensmillError, Simulator, read_dataset
from lensmill.inputs.particles.maps import ParticleProducer, axes_of
from lensmill.inputs.particles.settings import Rasterization
from lensmill.inputs.particles.smoothing import deposit, smoothing_widths
from tests.particles import BOX, UNITS, H, Nfw, cutout, galaxy, halos, write
from tests.support import TINY, finish, manifest, shards, start

SMALL = ["--pixels=48", "--kappa_fov=12"]


def scales(z_lens=0.5, z_source=1.5, model=cosmology.Planck18):
    """Kiloparsecs in an arcsecond, and the critical density in solar masses a square kiloparsec."""
    lens, source = model.comoving_distance([z_lens, z_source])
    depth = lens / (1 + z_lens) * (1 - lens / source)
    density = constants.c**2 / (4 * np.pi * constants.G * depth)
    return (lens / (1 + z_lens)).to_value("kpc") * units.arcsec.to("rad"), density.to_value("Msun/kpc2")


def rasterized(path, **settings):
    settings = {"path": path, "pixels": 48, "kappa_fov": 12} | settings
    return ParticleProducer(Rasterization.parse(settings)).sample(100)


def solar_masses(record, image=None):
    kpc, density = scales()
    image = record.kappa if image is None else image
    return image.astype(float) * density * (kpc * record.kappa_fov / len(image)) ** 2


def deposited(positions, widths, side=16):
    mass, variance = np.zeros((2, side, side))
    positions, widths = np.array(positions, float), np.array(widths, "f4")
    outside = deposit(mass, variance, positions, np.full(len(widths), 3.0), widths, np.eye(3)[:2], 1.0)
    return mass, variance, outside


@pytest.mark.parametrize("width", [0, 1e-3, 0.2, 1, 30, 1e6])
@pytest.mark.parametrize("place", [(1.3, -2.9), (0, 0), (7.9, -8), (-9.1, 3), (1e12, 0)])
def test_a_particle_keeps_its_mass_at_any_width(width, place):
    mass, _, outside = deposited([(*place, 5)], [width])
    assert mass.min() >= 0 and mass.sum() + outside == pytest.approx(3, rel=1e-13)
    if max(map(abs, place)) + 4 * width < 7.5:
        assert mass.sum() == pytest.approx(3, rel=1e-13)


def test_a_kernel_is_a_gaussian_integrated_over_each_pixel():
    mass, variance, outside = deposited([(6.25, -2.5, 9)], [1.5])
    x, y = (np.diff(stats.truncnorm.cdf(np.arange(17) - 8, -4, 4, centre, 1.5)) for centre in (6.25, -2.5))
    np.testing.assert_allclose(mass, 3 * np.outer(y, x), atol=1e-13)
    np.testing.assert_allclose(variance, mass**2)
    assert outside == pytest.approx(3 * stats.norm.sf(8, 6.25, 1.5), rel=2e-3)
    assert deposited([(0, 0, 0)], [0])[0][7:9, 7:9] == pytest.approx(np.full((2, 2), 0.75))


@pytest.mark.parametrize(("count", "place"), [(500, 9), (4, 3), (1, 0)])
def test_widths_follow_the_distance_to_the_last_neighbour(count, place):
    positions = np.random.default_rng(0).normal(0, (5, 1, 2), (count, 3))
    distances = np.sort(np.linalg.norm(positions - positions[:, None], axis=2), axis=1)
    assert smoothing_widths(positions, 10) == pytest.approx(distances[:, place] * (103 / 1120) ** 0.5)


@pytest.mark.parametrize("kappa_fov", [8, 300])
def test_the_mass_of_all_types_is_in_the_map_or_reported(tmp_path, kappa_fov):
    types = galaxy(np.random.default_rng(1))
    total = sum(np.broadcast_to(masses, len(positions)).sum() for positions, masses in types.values())
    path = cutout(tmp_path / "a.hdf5", types, redshift=1)
    with h5py.File(path, "r+") as file:
        file["PartType3/TracerID"] = file["PartType3/ParentID"] = np.arange(70)
        file["Header"].attrs["MassTable"] += [0, 0, 0, 1, 0, 0]
        file.create_group("PartType2")
    for record in rasterized(path, kappa_fov=kappa_fov, projection=["zx"], random_projections=2):
        truth, inside = record.slot.truth, solar_masses(record).sum()
        assert inside + truth["mass_outside"] == pytest.approx(total, rel=1e-5)
        assert truth["mass_in_field"] + truth["mass_outside"] == pytest.approx(truth["mass"], rel=1e-12)
        assert truth["mass_outside"] > 0.3 * total if kappa_fov == 8 else truth["mass_outside"] < 1e-9 * total
        assert (truth["particles"], truth["particles_left_out"]) == (4602, 70)


def test_each_type_is_smoothed_among_its_own(tmp_path):
    path = cutout(tmp_path / "a.hdf5", galaxy(np.random.default_rng(1)))
    view = {"position": [9000, 20_000, 31_000], "projection": ["xy"]}
    (whole,), parts = (
        rasterized(path, **view),
        [rasterized(path, particle_types=[n], **view)[0] for n in (0, 1, 4, 5)],
    )
    np.testing.assert_allclose(sum(part.kappa for part in parts), whole.kappa, rtol=1e-5)
    assert np.count_nonzero(parts[3].kappa) == 4 + 1 and not parts[3].extras["kappa noise"].any()
    assert parts[3].slot.truth["particles_left_out"] == 4600
    assert (
        np.count_nonzero(rasterized(path, particle_types=[5], smooth_black_holes=True, **view)[0].kappa) > 999
    )


def test_orientation(tmp_path):
    """The column follows a view's first axis and the row its second, from the middle of the map."""
    kpc_per_pixel = scales()[0] * 12 / 48
    place = np.array([10.5, -6.5, 2.5])
    path = cutout(tmp_path / "a.hdf5", {5: ([place * kpc_per_pixel], [1e9])}, centre=(BOX - 1, 2, 500))
    records = rasterized(
        path, position=[BOX - 1, 2, 500], projection=["xy", "xz", "zy"], random_projections=3
    )
    peaks = [np.argwhere(each.kappa).tolist() for each in records]
    assert peaks[:3] == [[[17, 34]], [[26, 34]], [[17, 26]]]
    for peak, truth in zip(peaks[3:], (each.slot.truth for each in records[3:]), strict=True):
        assert peak == [[int(24 + place @ truth[axis]) for axis in ("y_axis", "x_axis")]]


def test_random_views_are_uniform_rotations_of_their_own():
    axes = np.array([axes_of(f"random {n % 20}", 4, n // 20) for n in range(1000)])
    np.testing.assert_allclose(axes @ axes.transpose(0, 2, 1), np.tile(np.eye(2), (1000, 1, 1)), atol=1e-12)
    for component in (*axes.reshape(-1, 6).T, *np.cross(axes[:, 0], axes[:, 1]).T):
        assert stats.kstest(component, "uniform", (-1, 2)).pvalue > 1e-3
    assert (axes_of("random 0", 4, 0) == axes[0]).all() and (axes_of("random 0", 5, 0) != axes[0]).all()


@pytest.fixture(scope="module")
def nfw_file(tmp_path_factory):
    """A halo across a corner of the box, in a snapshot at another redshift than the lens's."""
    dark = Nfw().sample(150_000, np.random.default_rng(2)), Nfw().mass / 150_000
    path = tmp_path_factory.mktemp("nfw") / "cutout_12.hdf5"
    return cutout(path, {1: dark}, centre=(BOX - 20, 35, 3), redshift=0.2)


def test_a_sampled_nfw_halo_matches_its_closed_form(nfw_file):
    pixel, axis = scales()[0] * 40 / 160, np.arange(160) - 79.5
    radii = np.hypot(axis, axis[:, None]) * pixel
    expected = Nfw().surface_density(radii) / scales()[1]
    for record in rasterized(nfw_file, pixels=160, kappa_fov=40, projection=["yz"], random_projections=1):
        for inner, outer in [(5, 12), (12, 25), (25, 50), (50, 85), (85, 125)]:
            ring = (radii > inner) & (radii < outer)
            assert record.kappa[ring].mean() == pytest.approx(expected[ring].mean(), rel=0.025)
        assert record.sigma_crit == pytest.approx(226713.6, rel=1e-5)


@pytest.mark.parametrize("name", ["Planck18", "WMAP7"])
def test_a_survey_gives_the_closed_forms_einstein_radius(nfw_file, tmp_path, lensmill, name):
    flags = ["--pixels=128", "--kappa_fov=30", "--projection=xz", "--z_lens=0.7", "--n_neighbors=12"]
    lensmill("rasterize-kappa", nfw_file, *flags, "--cosmology", name, "--output_dir", tmp_path / "maps")
    survey = {"instrument": "lsst", "bands": ["i"], "pixels": 150, "z_lens": 0.3, "z_source": 2.5}
    kappa = {"kind": "records", "path": tmp_path / "maps"}
    recipe = {"count": 1, "splits": None, "galaxies": {"kind": "sersic"}, "kappa": kappa}
    truth = Simulator(recipe | {"cosmology": name, "survey": survey}).truth(0)
    kpc, density = scales(0.3, 2.5, getattr(cosmology, name))
    radius = optimize.brentq(lambda r: Nfw().projected_mass(r) / (np.pi * r**2) - density, 1, 200) / kpc
    assert truth["effective_einstein_radius"] == pytest.approx(radius, rel=0.015)


def test_the_noise_map_is_the_scatter_of_many_realisations(tmp_path):
    rng = np.random.default_rng(3)
    for number in range(100):
        count = rng.poisson(2000)
        dark = Nfw(scale=12).sample(count, rng) * (1.4, 1, 0.8), 1e9
        cutout(tmp_path / f"cutout_{number}.hdf5", {1: dark})
    records = rasterized(tmp_path, position=[9000, 20_000, 31_000], projection=["xy"], pixels=24)
    scatter = np.std([each.kappa for each in records], axis=0, ddof=1)
    noise = np.sqrt(np.mean([each.extras["kappa noise"] ** 2 for each in records], axis=0))
    assert noise.max() > 8 * noise.min()
    assert np.percentile(scatter / noise, [5, 50, 95]) == pytest.approx([0.93, 1.03, 1.15], abs=0.05)


def test_with_fixed_widths_the_variance_is_exact():
    rng = np.random.default_rng(4)
    counts = rng.poisson(300, 2000)
    maps = [deposited(rng.normal(0, (4, 2.5, 1), (n, 3)), np.full(n, 0.8), side=8)[:2] for n in counts]
    masses, variances = np.swapaxes(maps, 0, 1)
    assert (masses.var(axis=0) / variances.mean(axis=0)).mean() == pytest.approx(1, abs=0.03)


def test_centres(tmp_path):
    types = galaxy(np.random.default_rng(5), 9000)
    centre = np.array([BOX - 4, 6, 40_000])
    satellite = centre + np.array([25, -12, 8]) * H * 1.5
    path = cutout(tmp_path / "cutout_3.hdf5", types, centre=centre)
    inside = cutout(tmp_path / "inside.hdf5", types)

    def centred(file=path, **settings):
        (record,) = rasterized(file, projection=["xy"], **settings)
        return record.slot.truth["centre_method"], record.slot.truth["centre"], record.kappa

    assert centred()[:2] == ("densest", pytest.approx(centre, abs=1))
    np.testing.assert_allclose(centred()[2], centred(inside)[2], rtol=1e-4)
    with h5py.File(path, "r+") as file:
        for number, (positions, _) in types.items():
            file[f"PartType{number}/Potential"] = np.linalg.norm(np.subtract(positions, (25, -12, 8)), axis=1)
    assert centred()[:2] == ("potential", pytest.approx(satellite % BOX))
    assert centred(centre="densest")[1] == pytest.approx(centre, abs=1)
    (tmp_path / "centres.csv").write_text("id,x,y,z\n8,0,0,0\n3,74990,7,40001\n")
    assert centred(catalogue=tmp_path / "centres.csv")[:2] == ("given", [74990, 7, 40001])
    with pytest.raises(LensmillError, match=r"inside\.hdf5: .*centres\.csv has no row for it: it has no id"):
        centred(inside, catalogue=tmp_path / "centres.csv")


@pytest.mark.parametrize(("host_mass", "method"), [(0, "potential"), (1e15, "densest")])
def test_a_satellite_is_centred_on_itself_in_its_hosts_potential(tmp_path, host_mass, method):
    satellite, host = Nfw(5e11, 5, 8), Nfw(host_mass, 400, 5)
    kpc = satellite.sample(5000, np.random.default_rng(7))
    potential = satellite.potential(kpc) + host.potential(kpc - (250, -160, 40))
    assert (np.linalg.norm(kpc[potential.argmin()]) > 30) == bool(host_mass)
    path = cutout(tmp_path / "a.hdf5", {1: (kpc, 1e8)}, centre=(BOX - 9, 6, 500))
    with h5py.File(path, "r+") as file:
        file["PartType1/Potential"] = potential
    truth = rasterized(path, projection=["xy"])[0].slot.truth
    assert truth["centre_method"] == method
    assert truth["centre"] == pytest.approx([BOX - 9, 6, 500], abs=1)


DARK = 5.05574296436975e-4 * 64
RUN = {"BoxSize": BOX, "HubbleParam": H, "Redshift": 1, "Time": 0.5}
TABLE = {"MassTable": [0, DARK, 0, 0, 0, 0]}
FLAGS = {"length_unit": "ckpc/h", "mass_unit": "1e10Msun/h"}
GAPS = {"hubble_param": H, "snapshot_redshift": 1, "dark_matter_mass": DARK, "box_size": BOX}
LAYOUTS = {
    "Arepo": (1, RUN | TABLE | UNITS, {}, {}),
    "Gadget-2": (1, RUN | TABLE, {}, FLAGS),
    "Gadget-3": (1, RUN | TABLE, {"Units": UNITS}, {}),
    "Gadget-4": (
        1e-3,
        RUN | TABLE | {"HubbleParam": None, "BoxSize": 75},
        {"Parameters": UNITS | {"HubbleParam": H, "UnitLength_in_cm": 3.085678e24}},
        {},
    ),
    "named run": (1, {"Redshift": 1, "SimulationName": np.bytes_("TNG100-3")}, {}, {}),
    "other name": (1, {"Redshift": 1, "SimulationName": "L75n455TNG"}, {}, {}),
    "bare": (1, {}, {}, FLAGS | GAPS),
    "proper": (0.5e-3 / H, TABLE | {"HubbleParam": H}, {}, FLAGS | {"length_unit": "Mpc", "box_size": 0}),
    "agreeing flags": (1, RUN | TABLE | UNITS, {}, FLAGS | GAPS),
    "attributes": (0.5, RUN | TABLE, {}, {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_proper_halo(tmp_path, layout):
    factor, header, groups, settings = LAYOUTS[layout]
    kpc = np.random.default_rng(6).normal(0, (5, 2, 3), (200, 3))
    stored = (kpc * H * 2 + 500) * factor
    types = {1: {"Coordinates": stored[:150]}, 4: {"Coordinates": stored[150:], "Masses": np.full(50, 0.1)}}
    path = write(tmp_path / "a.h5", types, header, **groups)
    if layout == "attributes":
        with h5py.File(path, "r+") as file:
            for name in ("PartType1/Coordinates", "PartType4/Coordinates", "PartType4/Masses"):
                size = UNITS["UnitMass_in_g" if name.endswith("Masses") else "UnitLength_in_cm"]
                file[name].attrs.update(to_cgs=size, a_scaling=0.0, h_scaling=-1.0)
    proper = {1: (kpc[:150], DARK * 1e10 / H), 4: (kpc[150:], np.full(50, 1e9 / H))}
    (expected,) = rasterized(cutout(tmp_path / "b.h5", proper, redshift=0), projection=["xz"])
    (record,) = rasterized(path, projection=["xz"], **settings)
    assert solar_masses(record).sum() == pytest.approx((150 * DARK + 5) * 1e10 / H, rel=1e-5)
    np.testing.assert_allclose(record.kappa, expected.kappa, rtol=1e-3, atol=1e-6)


def test_ids_come_from_the_header_then_the_name(tmp_path):
    names = {"cutout_41.hdf5": None, "snap99_subhalo_0052.h5": None, "7.h5": None, "x_9.h5": None, "y.h5": 60}
    for name, halo in names.items():
        cutout(tmp_path / name, {1: ([(0, 0, 0)], 1e9)}, CutoutID=halo)
    found = {each.slot.truth["file"]: each.kappa_id for each in rasterized(tmp_path)}
    assert found == dict(zip(names, [41, 52, 7, 61, 60], strict=True))


def edited(name, value=None):
    """Replaces or removes a group, a dataset, or an attribute of the header."""

    def edit(path):
        with h5py.File(path, "r+") as file:
            place = file if name.startswith(("PartType", "Header")) else file["Header"].attrs
            new = value(place[name][()]) if callable(value) else value
            place.pop(name, None)
            if new is not None:
                place[name] = new

    return edit


def too_many(path):
    with h5py.File(cutout(path, {}, NumPart_ThisFile=None), "r+") as file:
        file.create_dataset("PartType1/Coordinates", (10**8 + 1, 3), "f4", chunks=True)


def with_row(value):
    return lambda array: np.concatenate([array[:17], np.full_like(array[:1], value), array[18:]])


BAD = {
    "no Header group": edited("Header"),
    "no particles with mass": lambda path: cutout(path, {1: (np.zeros((0, 3)), 1e9)}),
    "PartType1/Coordinates: row 17 is NaN": edited("PartType1/Coordinates", with_row(np.nan)),
    "PartType4/Masses: row 17 is negative": edited("PartType4/Masses", with_row(-1)),
    "PartType4/Masses should be real numbers of the shape [1000]": edited("PartType4/Masses", [1.0]),
    "PartType0 has no Coordinates": edited("PartType0/Coordinates"),
    "PartType0 has no Masses": edited("PartType0/Masses"),
    "counts 600 of PartType0, but it holds 0": edited("PartType0"),
    "give dark_matter_mass": edited("MassTable"),
    "give length_unit": edited("UnitLength_in_cm"),
    "give mass_unit": edited("UnitMass_in_g"),
    "give hubble_param": edited("HubbleParam"),
    "give snapshot_redshift": edited("Redshift"),
    "give box_size": edited("BoxSize"),
    "HubbleParam is 67.74": edited("HubbleParam", 67.74),
    "BoxSize should hold numbers": edited("BoxSize", "large"),
    "not the scale factor": edited("Time", 8.6),
    "in a periodic box of 75": edited("BoxSize", 75),
    "one of a snapshot's 448 files": edited("NumFilesPerSnapshot", 448),
    "truncated or corrupt": lambda path: os.truncate(path, path.stat().st_size // 2),
    "a web page, not an HDF5 file": lambda path: path.write_text("<html>Forbidden"),
    "exceed the limit of 100,000,000": too_many,
    "are at one position": lambda path: cutout(path, {1: (np.zeros((5000, 3)), 1e9)}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_with_its_cause(tmp_path, lensmill, cause):
    BAD[cause](path := halos(tmp_path / "in", [7]) / "cutout_7.hdf5")
    printed = lensmill("rasterize-kappa", path.parent, *SMALL, "--output_dir", tmp_path / "out", status=2)
    assert f"{path}: " in printed and cause in printed
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"length_unit": "kpc"}, "contradicts length_unit kpc"),
        ({"mass_unit": "Msun/h"}, "contradicts mass_unit"),
        ({"hubble_param": 0.7}, "HubbleParam is 0.6774, which contradicts hubble_param 0.7"),
        ({"dark_matter_mass": 1}, "contradicts dark_matter_mass"),
        ({"centre": "potential"}, "no particle type has a Potential"),
        ({"position": [0, 0, 0]}, "no mass falls within"),
        ({"position": [0, 0, 0], "centre": "densest"}, "give only one of"),
        ({"particle_types": [2]}, "no particles with mass among particle_types"),
    ],
)
def test_settings_that_do_not_fit_the_file(tmp_path, settings, cause):
    with pytest.raises(LensmillError, match=cause):
        rasterized(halos(tmp_path, [7]), **settings)


def test_workers_shards_and_a_resume_give_the_same_bytes(tmp_path, lensmill):
    command = ["rasterize-kappa", halos(tmp_path / "in"), *SMALL, "--random_projections=3", "--output_dir"]
    assert "Mass outside the field: " in lensmill(*command, tmp_path / "a")
    finish(start(*command, tmp_path / "b", "--direct_num_workers=2"))
    assert shards(tmp_path / "a") == shards(tmp_path / "b") and len(shards(tmp_path / "a")) == 2
    lensmill(*command, tmp_path / "c", "--examples_per_shard=2")
    assert list(read_dataset(tmp_path / "c")) == list(read_dataset(tmp_path / "a"))
    kept, lost = sorted((tmp_path / "a").glob("*.tfrecords"))
    written = kept.stat().st_mtime_ns
    lost.unlink()
    lensmill(*command, tmp_path / "a")
    assert shards(tmp_path / "a") == shards(tmp_path / "b") and kept.stat().st_mtime_ns == written
    assert parquet.read_table(tmp_path / "a/truth.parquet")["kappa_id"].to_pylist() == [7] * 3 + [378943] * 3


def test_the_maps_go_into_a_recipe_and_into_prepare_kappa(tmp_path, lensmill):
    lensmill(
        "rasterize-kappa", halos(tmp_path / "in", range(4)), *SMALL, "--output_dir", maps := tmp_path / "maps"
    )
    kappa = {"kind": "records", "path": maps, "theta_e": {"uniform": [1.5, 2.5]}}
    recipe = TINY | {"kappa": kappa, "splits": {"train": 0.5, "val": 0.5}}
    train, val = ({each.kappa_id for each in Simulator(recipe, split=name)} for name in ("train", "val"))
    assert len(train) == len(val) == 2 and train | val == {0, 1, 2, 3}

    command = ["prepare-kappa", "--kappa_dir", maps, "--rotate", "--crop=6", "--z_source=3", "--output_dir"]
    lensmill(*command, tmp_path / "prepared", "--len_dataset=24")
    assert manifest(tmp_path / "prepared")["count"] == 24
    originals = (each for each in read_dataset(maps) for _ in range(2))
    for record, original in zip(read_dataset(tmp_path / "prepared"), originals, strict=True):
        assert (record.kappa_id, record.kappa_fov) == (original.kappa_id, 9)
        assert 0.85 < record.einstein_radius < 4.1
        peaks = [
            each.extras["kappa noise"].flat[each.kappa.argmax()] / each.kappa.max()
            for each in (record, original)
        ]
        assert peaks[0] == pytest.approx(peaks[1], rel=1e-5)
    assert "group_by" in lensmill(*command, tmp_path / "test", "--test_set", status=2)


def test_particles_given_as_maps_point_to_the_command(tmp_path, lensmill):
    folder = halos(tmp_path / "in", [7])
    printed = lensmill("prepare-kappa", "--kappa_dir", folder, "--output_dir", tmp_path / "out", status=2)
    assert "cutout_7.hdf5: it holds particles" in printed and "rasterize-kappa" in printed
