"""The command line: one thin command for each public function or workflow."""
