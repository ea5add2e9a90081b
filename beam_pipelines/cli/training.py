"""`lensmill train-vae`, which runs without Beam."""

import time
from dataclasses import dataclass

from beam_pipelines.cli.progress import Display, Meter
from beam_pipelines.flags import vae as declared
from beam_pipelines.terminal import plural, say
from lensmill import storage
from lensmill.datasets.reader import Dataset
from lensmill.inputs.vae.folder import SHEET
from lensmill.inputs.vae.model import Losses
from lensmill.inputs.vae.settings import Training
from lensmill.inputs.vae.training import model_folder, train


def train_vae(flags: declared.TrainVae) -> None:
    """Maps or stamps to a model."""
    started = time.monotonic()
    settings = Training.parse(flags.values_for(Training))
    dataset = Dataset.open(flags.dataset)
    folder = model_folder(flags.output_dir, dataset, settings)
    with folder.locked():
        if card := folder.check(flags.overwrite):
            folder.remove_work()
            say(f"{folder.root} is finished already.")
        else:
            progress = _Progress(dataset.count, settings.steps)
            with progress.display:
                card = train(dataset, folder, settings, progress, flags.overwrite)
    noun = "map" if card.subject.kind == "kappa" else "galaxy"
    trained = f"{plural(settings.steps, 'step')} on {plural(card.training_records, noun)}"
    say(f"{folder.root}: {trained}, with {card.validation_records:,} held out")
    say(f"Final {_losses_text(card.losses[-1])}")
    say(f"Time: {time.monotonic() - started:,.1f} s")
    say(f"Samples: {storage.join(folder.root, SHEET)}")


def _losses_text(losses: Losses) -> str:
    validation = "" if losses.validation is None else f", validation loss {losses.validation:.4f}"
    return f"loss {losses.training:.4f}{validation}"


@dataclass
class _StepMeter(Meter):
    latest: Losses | None = None

    def status(self) -> str:
        return super().status() + (f", {_losses_text(self.latest)}" if self.latest else "")


class _Progress:
    """Shows a training's two phases."""

    def __init__(self, records: int | None, steps: int) -> None:
        self._records = 0
        self._step: int | None = None
        self._reading = Meter("read", records, lambda: self._records)
        self._stepping = _StepMeter("steps", steps, lambda: self._step or 0)
        self.display = Display([self._reading, self._stepping], root="")

    def read(self, records: int) -> None:
        self._records = records
        self._reading.update(is_under_way=True)  # The next poll may come after TensorFlow's slow start.
        self.display.tick()

    def stepped(self, step: int, latest: Losses | None) -> None:
        if self._step is None:
            self._stepping.restart(step)
            if step:
                say(f"Resuming after step {step:,}.")
        self._step, self._stepping.latest = step, latest
        self.display.tick()
