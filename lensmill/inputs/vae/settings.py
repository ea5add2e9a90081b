"""The settings of sampling a decoder, and of training one."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lensmill.inputs.kappa.settings import KappaFov
from lensmill.settings import Count, FileCount, Location, ParentCount, Positive, Seed, Settings, ShardSize

DEFAULT_KAPPA_FOV = 18.0
"""Censai's, for a model that does not know its field."""

ModelPath = Annotated[
    Location, Field(description="A train-vae or Censai folder, a .keras file, or a SavedModel.")
]
SampleCount = Annotated[ParentCount, Field(description="How many samples.")]
ShardCount = Annotated[
    FileCount | None, Field(description="How many files, of equal size, in place of examples_per_shard.")
]


class Samples(Settings):
    """Samples of a decoder."""

    path: ModelPath
    count: SampleCount = 1000


class KappaSamples(Samples):
    """Samples of a decoder of convergence maps."""

    model_output: Literal["log10", "linear"] = Field(
        "log10", description="Whether the decoder yields log10 of kappa, or kappa."
    )
    kappa_fov: Positive | None = Field(
        None, description="Side of a map in arcseconds; if unset, a train-vae model's own, or else 18."
    )
    z_lens: Positive | None = Field(
        None, description="The lens redshift of the model's maps; if unset, its own, or else 0.5."
    )
    z_source: Positive | None = Field(
        None, description="The source redshift of the model's maps; if unset, its own, or else 1.5."
    )


class DecodeGalaxiesSettings(Samples):
    """A dataset of samples."""

    count: SampleCount
    seed: Seed = 0
    examples_per_shard: ShardSize = 1000
    num_shards: ShardCount = None

    @model_validator(mode="after")
    def _check_shards(self) -> Self:
        if self.num_shards and self.num_shards > self.count:
            raise ValueError(f"{self.count} samples cannot fill {self.num_shards} files; ask for fewer files")
        return self


class DecodeKappaSettings(DecodeGalaxiesSettings, KappaSamples):
    """A dataset of sampled maps."""


class Training(Settings):
    """All that decides a trained model, apart from its dataset."""

    steps: Count = Field(2000, description="Batches to train on.")
    batch_size: int = Field(16, ge=1, le=4096, description="Images in a batch.")
    latent_size: int = Field(16, ge=1, le=1024, description="Numbers that describe one image.")
    filters: int = Field(
        12, ge=1, le=512, description="Channels of the finest layer; coarser ones have more."
    )
    learning_rate: Positive = Field(0.003, description="Adam's largest; it falls to 0 along a cosine.")
    kl_weight: Positive = Field(
        0.001, description="Weight of the latents' divergence from the prior. Less fits finer detail."
    )
    val_split: float = Field(
        0.1, ge=0, lt=1, description="Share of the parents held out for validation; 0 for no validation."
    )
    checkpoint_every: Count = Field(100, description="Steps between validations and checkpoints.")
    kappa_fov: KappaFov = None
    seed: Seed = 0
