/*
 * distance.c
 *    Peeling monotone functions off a distance.
 *
 * Each of them keeps NULL and NaN as they are, so only the direction of the order can change.
 */
#include "postgres.h"

#include <math.h>

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "delegator/distance.h"
#include "index/am.h"

/* The function of an operator or a call, or InvalidOid. */
static Oid
function_of(Expr *expression, List **arguments)
{
    if (IsA(expression, OpExpr))
    {
        *arguments = ((OpExpr *) expression)->args;
        return get_opcode(((OpExpr *) expression)->opno);
    }
    if (!IsA(expression, FuncExpr))
        return InvalidOid;
    *arguments = ((FuncExpr *) expression)->args;
    return ((FuncExpr *) expression)->funcid;
}

/* Whether a scan can evaluate `expression` once, before it has read any row. */
static bool
is_fixed(Node *expression)
{
    return !contain_var_clause(expression) && !contain_volatile_functions(expression) &&
           !contain_agg_clause(expression) && !contain_window_function(expression) &&
           !expression_returns_set(expression);
}

/* The name of a function that has the schema and the arguments of the operator's own, or "". */
static const char *
sibling_name(Oid function, Oid own, Oid type)
{
    Oid *types;
    int count;

    if (type == BITOID || get_func_namespace(function) != get_func_namespace(own))
        return "";
    get_func_signature(function, &types, &count);
    return count == 2 && types[0] == type && types[1] == type ? get_func_name(function) : "";
}

static bool
parse_call(Oid function, const List *arguments, const IndexOptInfo *index, VdbDistance *distance)
{
    Oid type = index->opcintype[0];

    *distance = (VdbDistance){.scale = 1, .linear = true};
    distance->metric = vdb_class_metric(index->opfamily[0], type, &distance->operator);
    if (list_length(arguments) != 2)
        return false;
    if (function != get_opcode(distance->operator))
    {
        const char *name = sibling_name(function, get_opcode(distance->operator), type);

        if (distance->metric == VDB_METRIC_IP && strcmp(name, "inner_product") == 0)
            distance->scale = -1;
        else if (distance->metric == VDB_METRIC_L2 &&
                 strcmp(name,
                        psprintf("%s_l2_squared_distance", vdb_types[vdb_type_of(type)].name)) == 0)
            distance->linear = false;
        else
            return false;
    }

    int side = is_fixed(linitial(arguments));

    distance->vector = list_nth(arguments, side);
    distance->query = list_nth(arguments, 1 - side);
    return is_fixed((Node *) distance->query);
}

/* Whether it is a finite constant. */
static bool
get_number(const Node *node, double *number)
{
    if (!IsA(node, Const) || ((const Const *) node)->constisnull ||
        ((const Const *) node)->consttype != FLOAT8OID)
        return false;
    *number = DatumGetFloat8(((const Const *) node)->constvalue);
    return isfinite(*number);
}

/* `side` is that of the distance. */
static bool
apply_arithmetic(VdbDistance *distance, Oid function, double number, int side)
{
    double factor = 1, term = 0;

    if (function == F_FLOAT8DIV && side == 1)
    {
        /* As in 1 / (1 + d). The divisor must keep its sign. */
        bool positive = distance->linear && distance->metric != VDB_METRIC_IP &&
                        distance->scale > 0 && distance->shift > 0;

        distance->linear = false;
        distance->scale = -number;
        return positive && number != 0;
    }
    if (function == F_FLOAT8PL)
        term = number;
    else if (function == F_FLOAT8MI)
    {
        factor = side == 0 ? 1 : -1;
        term = -factor * number;
    }
    else
        factor = function == F_FLOAT8MUL ? number : 1 / number;
    distance->scale *= factor;
    distance->shift = distance->shift * factor + term;
    return isnormal(distance->scale) && isfinite(distance->shift);
}

bool
vdb_parse_distance(Expr *expression, const IndexOptInfo *index, VdbDistance *distance)
{
    List *arguments = NIL;
    Oid function = function_of(expression, &arguments);
    double number = -1;
    bool found;

    check_stack_depth();
    switch (function)
    {
        case InvalidOid:
            return false;
        case F_FLOAT8UM:
            found = vdb_parse_distance(linitial(arguments), index, distance) &&
                    apply_arithmetic(distance, F_FLOAT8MUL, -1, 0);
            break;
        case F_FLOAT8PL:
        case F_FLOAT8MI:
        case F_FLOAT8MUL:
        case F_FLOAT8DIV:
        {
            int side = IsA(linitial(arguments), Const);

            found = get_number(list_nth(arguments, 1 - side), &number) &&
                    vdb_parse_distance(list_nth(arguments, side), index, distance) &&
                    apply_arithmetic(distance, function, number, side);
            break;
        }
        case F_SQRT_FLOAT8:
        case F_EXP_FLOAT8:
        case F_FLOAT4_FLOAT8:
        case F_NUMERIC_FLOAT8:
        case F_ROUND_FLOAT8:
        case F_ROUND_NUMERIC:
        case F_ROUND_NUMERIC_INT4:
            found = (list_length(arguments) == 1 || (IsA(lsecond(arguments), Const))) &&
                    vdb_parse_distance(linitial(arguments), index, distance);
            distance->linear = false;
            distance->coarse |= function != F_SQRT_FLOAT8;
            break;
        default:
            found = parse_call(function, arguments, index, distance);
    }
    distance->expression = expression;
    return found;
}

/*
 * An index on v::vector(n) has v itself, since a row whose v had another size is not in it. A cast
 * to bit(n) cuts or pads instead.
 */
static bool
is_indexed(Expr *vector, IndexOptInfo *index)
{
    if (match_index_to_operand((Node *) vector, 0, index))
        return true;
    if (index->indexkeys[0] != 0 || index->opcintype[0] == BITOID ||
        !exprIsLengthCoercion(linitial(index->indexprs), NULL) ||
        !IsA(linitial(index->indexprs), FuncExpr))
        return false;
    return equal(linitial(linitial_node(FuncExpr, index->indexprs)->args), vector);
}

/* As vdb_parse_distance, for the index's own vector. */
static bool
match_distance(Expr *expression, IndexOptInfo *index, VdbDistance *distance)
{
    *distance = (VdbDistance){0};
    return vdb_parse_distance(expression, index, distance) && is_indexed(distance->vector, index);
}

/* Whether the query's first path key wants the nearest rows first, by this distance. */
static bool
orders_by(const PlannerInfo *root, const VdbDistance *distance)
{
    const PathKey *key = linitial(root->query_pathkeys);
    Oid type = exprType((Node *) distance->expression);

    /* With a further key, every row that ties with the last would have to be found. */
    return (key->pk_cmptype == COMPARE_LT) == (distance->scale > 0) &&
           !(distance->coarse && list_length(root->query_pathkeys) > 1) &&
           get_opfamily_member(key->pk_opfamily, type, type, BTLessStrategyNumber) ==
               lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr;
}

bool
vdb_match_order(const PlannerInfo *root, IndexOptInfo *index, VdbDistance *distance)
{
    ListCell *cell;

    if (root->query_pathkeys == NIL)
        return false;

    EquivalenceClass *class = linitial_node(PathKey, root->query_pathkeys)->pk_eclass;

    foreach (cell, class->ec_has_volatile ? NIL : vdb_class_members(class, index->rel->relids))
    {
        const EquivalenceMember *member = lfirst(cell);

        if (bms_equal(member->em_relids, index->rel->relids) &&
            match_distance(member->em_expr, index, distance) && orders_by(root, distance))
            return true;
    }
    return false;
}

Const *
vdb_float8_const(double value)
{
    return makeConst(FLOAT8OID, -1, InvalidOid, sizeof(float8), Float8GetDatum(value), false,
                     FLOAT8PASSBYVAL);
}

bool
vdb_match_radius(Expr *clause, IndexOptInfo *index, VdbDistance *distance, List **radius)
{
    List *arguments = NIL;
    Oid function = function_of(clause, &arguments);
    bool less = function == F_FLOAT8LT || function == F_FLOAT8LE;

    if (!less && function != F_FLOAT8GT && function != F_FLOAT8GE)
        return false;

    int side = is_fixed(linitial(arguments));

    if (!is_fixed(list_nth(arguments, 1 - side)) ||
        !match_distance(list_nth(arguments, side), index, distance) || !distance->linear ||
        (less == (side == 0)) != (distance->scale > 0))
        return false;
    *radius = list_make3(list_nth(arguments, 1 - side), vdb_float8_const(distance->scale),
                         vdb_float8_const(distance->shift));
    return true;
}
