//! The C and Fortran headers. Their constants are written from the library's own, so the two cannot differ.

use crate::constants::ALL;
use crate::events;
use crate::machine::devices;

const TITLE: &str = "PAPI 7.2's constants, as tachos's libpapi has them.";
const MEMORY_FIELDS: &str = "VMPEAK VMSIZE RESIDENT HIGH_WATER SHARED TEXT LIBRARY HEAP LOCKED STACK PAGESIZE PTE";
/// C++ takes no plain number for these.
const ENUMS: [(&str, &str); 3] = [
    ("PAPI_DEV_TYPE_ID__", "PAPI_dev_type_id_e"),
    ("PAPI_DEV_TYPE_ATTR__", "PAPI_dev_type_attr_e"),
    ("PAPI_DEV_ATTR__", "PAPI_dev_attr_e"),
];

type Group = (&'static str, Vec<(String, i32)>);

fn groups() -> Vec<Group> {
    let own = |(title, constants): &(&'static str, &[(&str, i32)])| {
        (
            *title,
            constants.iter().map(|(name, value)| (format!("PAPI_{}", name.replace("DOUBLE_", "2")), *value)).collect(),
        )
    };
    let presets = events::presets().map(|preset| (preset.name.into(), preset.code.cast_signed()));
    let end = ("PAPI_END".into(), i32::MIN + events::presets().count() as i32);
    let attributes = devices::attributes().map(|(name, _)| format!("PAPI_DEV_ATTR__{name}")).zip(0..);
    let fields = MEMORY_FIELDS.split(' ').zip(1..).chain([("MAXVAL", 12)]);
    let made = [
        ("Attributes of devices", attributes.collect()),
        (
            "Fortran's indices into PAPI_dmem_info_t",
            fields.map(|(name, index)| (format!("PAPIF_DMEM_{name}"), index)).collect(),
        ),
        ("Presets", presets.chain([end]).collect()),
    ];
    ALL.iter().map(own).chain(made).collect()
}

/// Neither language has a literal for the least integer.
fn literal(value: i32) -> String {
    match value {
        i32::MIN => "(-2147483647-1)".into(),
        _ if value < 0 => format!("({value})"),
        _ => value.to_string(),
    }
}

fn constants([open, close]: [&str; 2], line: impl Fn(&str, String) -> String) -> String {
    let group = |(title, constants): Group| {
        let lines: String = constants.iter().map(|(name, value)| line(name, literal(*value))).collect();
        format!("\n{open} {title}{close}\n{lines}")
    };
    format!("{open} {TITLE}{close}\n{}", groups().into_iter().map(group).collect::<String>())
}

fn c_constants() -> String {
    let is_macro = |name: &str| !ENUMS.iter().any(|(prefix, _)| name.starts_with(prefix));
    let macros =
        constants(
            ["/*", " */"],
            |name, value| if is_macro(name) { format!("#define {name} {value}\n") } else { String::new() },
        );
    let enums = ENUMS.map(|(prefix, type_name)| {
        let own = groups().into_iter().flat_map(|group| group.1).filter(|(name, _)| name.starts_with(prefix));
        let members: Vec<_> = own.map(|(name, value)| format!("    {name} = {value}")).collect();
        format!("\ntypedef enum {{\n{}\n}} {type_name};\n", members.join(",\n"))
    });
    let indices = events::presets().map(|preset| format!("    {}_idx,\n", preset.name)).collect::<String>();
    let guard = "_PAPISTDEVENTDEFS";
    format!(
        "#ifndef {guard}\n#define {guard}\n{macros}{}\nenum {{\n{indices}    PAPI_END_idx\n}};\n#endif\n",
        enums.concat()
    )
}

/// Each file's name and text. Fortran's fit in the 72 columns of fixed form.
pub fn all() -> [(&'static str, String); 5] {
    let f77 = |name: &str, value| format!("      INTEGER {name}\n      PARAMETER ({name}={value})\n");
    [
        ("papi.h", include_str!("../include/papi.h").into()),
        ("papiStdEventDefs.h", c_constants()),
        ("f77papi.h", constants(["!", ""], f77)),
        ("f90papi.h", constants(["!", ""], |name, value| format!("      INTEGER, PARAMETER :: {name}={value}\n"))),
        ("fpapi.h", constants(["!", ""], |name, value| format!("#define {name} {value}\n"))),
    ]
}
