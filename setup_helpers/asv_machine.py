"""Describe this machine to asv, so that `asv run` asks no questions: python -m setup_helpers.asv_machine"""

from asv.machine import Machine, MachineCollection
from asv.util import UserError


def main() -> None:
    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)  # a description that is already there may have been edited: keep it
    except UserError:
        MachineCollection.save(name, Machine.get_defaults())
    print(f"asv knows this machine from {MachineCollection.get_machine_file_path()}")


if __name__ == "__main__":
    main()
