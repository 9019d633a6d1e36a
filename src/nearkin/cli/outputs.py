from nearkin.cli.terminal import OutputError as OutputError  # RENAMED
from nearkin.cli.terminal import check_output as check_output  # RENAMED
from nearkin.cli.terminal import text_output as text_output  # RENAMED
from nearkin.cli.terminal import writing as writing  # RENAMED
