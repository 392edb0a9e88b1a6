"""Images, and running commands in them with pyxis or Apptainer."""
