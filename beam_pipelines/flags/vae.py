"""The flags of the commands that sample and train VAEs. Censai's names for them all work."""

from typing import Annotated

from pydantic import Field

from beam_pipelines.flags import Called, Flags
from beam_pipelines.flags.censai import OutputFlags
from lensmill.inputs.vae.settings import (
    DecodeGalaxiesSettings,
    KappaSamples,
    ModelPath,
    SampleCount,
    ShardCount,
    Training,
)
from lensmill.settings import Location, Positional


class DecodeFlags(OutputFlags, DecodeGalaxiesSettings):
    """The flags that both decoding commands have."""

    count: Annotated[SampleCount, Called(("len_dataset", "total_items"))]
    num_shards: Annotated[ShardCount, Called(("n_records",))] = None


class DecodeKappa(DecodeFlags, KappaSamples):
    """Samples convergence maps from a VAE's decoder. Map i depends only on the model, the seed and i."""

    path: Annotated[ModelPath, Called(("model", "kappa_first_stage_vae", "first_stage_model_id"))]


class DecodeGalaxies(DecodeFlags):
    """Samples galaxies from a VAE's decoder, clips each at 0 and scales its peak to 1."""

    path: Annotated[ModelPath, Called(("model", "cosmos_first_stage_vae"))]


class TrainVae(Flags, Training):
    """Fits a VAE to maps or galaxies, for decode-kappa, decode-galaxies and recipes to sample."""

    dataset: Annotated[Location, Positional("DATASET")] = Field(
        description="Kappa or galaxy records, ours or Censai's."
    )
    output_dir: Location = Field(description="The model's folder.")
    overwrite: bool = Field(False, description="Start afresh, removing only files that lensmill wrote.")
