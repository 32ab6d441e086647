#!/bin/sh
# Saves the three flat OpenDocument sources with LibreOffice, in the formats that the tests read.
set -e
cd "$(dirname "$0")"
profile=$(mktemp -d)
trap 'rm -r "$profile"' EXIT
save() {
    source=$1
    shift
    for format; do
        soffice "-env:UserInstallation=file://$profile" --headless --convert-to "$format" "$source"
    done
}
save contract.fodt docx odt pdf epub doc
save budget.fods xlsx ods
save talk.fodp pptx odp
